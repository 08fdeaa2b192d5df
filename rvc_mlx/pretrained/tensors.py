"""Read the tensors of a pretrained network, whichever container holds them."""

from pathlib import Path

import mlx.core as mx
import numpy as np

from rvc_mlx.interop.pth import read_pth
from rvc_mlx.interop.state import check_finite, state_dict
from rvc_mlx.interop.untrusted import Damaged, open_source
from rvc_mlx.pretrained.fetching import redownload_hint


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """The state dict in a .pth, .pt, .bin or .safetensors file, under the file's own names, all finite."""
    with redownload_hint(path):
        if path.suffix == ".safetensors":
            tensors = _read_safetensors(path)
        else:
            tensors = state_dict(read_pth(path, skip=("optimizer", "last_optimizer_state")), str(path))
    check_finite(tensors, str(path))
    return tensors


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    with open_source(path) as source:
        try:
            lazy = mx.load(str(path))
            assert isinstance(lazy, dict)
            if sum(value.nbytes for value in lazy.values()) > source.size:
                raise ValueError("its tensors claim more bytes than it has")
            mx.eval(lazy)  # All at once, so that MLX reads them on several threads.
            return {name: _to_numpy(lazy.pop(name)) for name in list(lazy)}
        except (RuntimeError, ValueError) as error:
            raise Damaged(source.name, f"{error!s:.200}".rstrip(".")) from error


def _to_numpy(value: mx.array) -> np.ndarray:
    value = value.astype(mx.float32) if value.dtype == mx.bfloat16 else value
    mx.eval(value)  # A failure inside NumPy's conversion would end the process.
    return np.asarray(value)  # A view, which keeps `value` alive.
