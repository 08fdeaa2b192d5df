"""The pretrained generator and discriminator that fine-tuning starts from."""

from pathlib import Path

from rvc_mlx.config import Config
from rvc_mlx.errors import RvcError
from rvc_mlx.interop.architecture import Architecture, stock_architecture
from rvc_mlx.interop.checkpoint import read_checkpoint
from rvc_mlx.interop.kinds import Kind
from rvc_mlx.interop.state import Tensors
from rvc_mlx.pretrained.catalog import KNOWN_FILES
from rvc_mlx.pretrained.fetching import fetch, redownload_hint
from rvc_mlx.storage import Workspace


def base_files(config: Config, workspace: Workspace) -> tuple[Path, Path]:
    """RVC's own generator and discriminator for `config`, downloaded if need be."""
    model, rate = config.model, config.audio.sample_rate
    generator, discriminator = (
        f"{model.version}/{'f0' if model.use_f0 else ''}{kind}{rate / 1000:g}k" for kind in "GD"
    )
    if generator not in KNOWN_FILES or not _is_stock(config):
        raise RvcError(
            f"RVC has no pretrained base for this {Architecture(config.audio, model)} network: its bases "
            "have the sizes of 32k.yaml, 40k.yaml and 48k.yaml. Name your own with --base G.pth D.pth, "
            "or train from scratch with --set train.base=none."
        )
    return fetch(generator, workspace), fetch(discriminator, workspace)


def _is_stock(config: Config) -> bool:
    stock = stock_architecture(config.model.version, config.audio.sample_rate)
    free = {"use_f0", "speakers"}
    return stock is not None and stock.model.model_dump(exclude=free) == config.model.model_dump(exclude=free)


def read_base(generator: Path, discriminator: Path | None, config: Config) -> tuple[Tensors, Tensors | None]:
    """Both networks' weights under our names, posterior encoder included, in the files' dtypes."""

    def read(path: Path, kind: Kind) -> Tensors:
        with redownload_hint(path):
            return read_checkpoint(
                path, kind, Architecture(config.audio, config.model), optimizer=False
            ).weights

    return read(generator, Kind.GENERATOR), read(discriminator, Kind.DISCRIMINATOR) if discriminator else None
