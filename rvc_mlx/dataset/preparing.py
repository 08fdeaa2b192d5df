"""The two ways in: `preprocess` on a folder, and `ensure_prepared` before training."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rvc_mlx import events, storage
from rvc_mlx.analysis import AUTO
from rvc_mlx.config import Config, load_config
from rvc_mlx.dataset.building import build
from rvc_mlx.dataset.choices import Choices, decide, spelled, wanted
from rvc_mlx.dataset.listing import Listing, default_name, existing_folder, list_recordings
from rvc_mlx.dataset.record import DamagedRecord, DatasetRecord, Part, Settings, Source, read_record
from rvc_mlx.errors import RvcError
from rvc_mlx.storage import Run, Workspace

DEFAULT_CONFIG = "40k.yaml"
PathLike = str | os.PathLike[str]


def preprocess(
    folder: PathLike,
    *,
    name: str | None = None,
    config: PathLike | None = None,
    encoder: PathLike | None = None,
    f0: PathLike | None = None,
    speakers: bool = False,
    workspace: PathLike = ".",
) -> Path:
    """Turn a folder of recordings into a dataset for `train`, and return its folder, `logs/<name>`.

    Args:
        folder: Recordings, at any depth; or an RVC or Applio experiment folder.
        name: The voice's name. By default the folder's, or that of its only sub-folder.
        config: A YAML file or a shipped preset; by default 40k.yaml.
        encoder: The content encoder, by name or path. It is remembered, and outranks config files.
        f0: The pitch tracker, likewise.
        speakers: Whether each sub-folder is a separate speaker.
        workspace: The folder that holds logs/ and weights/.
    """
    flags: dict[Part, str | None] = {"encoder": os.fspath(encoder or ""), "f0": os.fspath(f0 or "")}
    return prepare(folder, Workspace.at(workspace), name, config, flags, speakers)[0].folder


@contextmanager
def _writing(run: Run) -> Iterator[DatasetRecord | None]:
    """Lock the run and yield its present dataset. A failure that made nothing leaves no folder."""
    if run.filelist.exists() and not (run.dataset_record.exists() or run.features.exists()):
        raise RvcError(
            f"{run.folder} holds another program's training run. Use another --name or --workspace."
        )
    with run.lock():
        earlier = None
        with suppress(DamagedRecord):
            earlier = read_record(run) if run.dataset_record.exists() else None
        try:
            yield earlier
        except BaseException:
            if {path.name for path in run.folder.iterdir()} <= {".lock"}:
                storage.remove(run.folder)
            raise


def _has_checkpoints(run: Run) -> bool:
    return any(run.checkpoints.glob("[!.]*"))


def _choose(
    run: Run, config: Config, workspace: Workspace, given: Mapping[Part, str], earlier: DatasetRecord | None
) -> Choices:
    remembered = {part: name for part, name in earlier.flags.items() if part not in given} if earlier else {}
    for part, name in remembered.items():
        events.info(f"Keeping --{part} {name} from before; give another, or auto, to change it.")
    names = wanted(config, remembered | dict(given))
    flags = remembered | {part: name for part, name in given.items() if name != AUTO}
    # Once training has begun on a stand-in, the default turning up must not pull the features from under it.
    kept: dict[Part, DatasetRecord] = {}
    if earlier and _has_checkpoints(run):
        kept = {part: earlier for part in earlier.fallbacks if names[part] == AUTO and part not in given}
    return decide(config, workspace, names, flags, kept)


def prepare(
    given_folder: PathLike,
    workspace: Workspace,
    name: str | None,
    config_name: PathLike | None,
    flags: Mapping[Part, str | None],
    by_speaker: bool,
) -> tuple[Run, DatasetRecord]:
    config = load_config(config_name or DEFAULT_CONFIG)
    folder = existing_folder(given_folder)
    run = workspace.run(default_name(folder) if name is None else name)
    listing = list_recordings(folder, workspace, run.name, by_speaker)
    if len(listing.speakers) > config.model.speakers:
        raise RvcError(
            f"{folder} has {len(listing.speakers)} speakers, but model.speakers is {config.model.speakers}. "
            "Raise that setting, or leave out --speakers."
        )
    with _writing(run) as earlier:
        choices = _choose(run, config, workspace, spelled(flags), earlier)
        record = build(run, listing, choices, workspace, earlier)
    _tell_of_changes(run, earlier, record)
    return run, record


def _tell_of_changes(run: Run, earlier: DatasetRecord | None, record: DatasetRecord) -> None:
    for source in record.sources:
        if source.skipped:
            events.warn(f"Skipped {source.path}. {source.skipped}")
    if earlier and earlier.folder != record.folder:
        events.warn(f"{run.name} was prepared from {earlier.folder}, and now holds {record.folder} instead.")
    if earlier and earlier.digest != record.digest and _has_checkpoints(run):
        events.warn(
            f"The dataset has changed since the checkpoints in {run.checkpoints} were made. They are kept."
        )


def _describe(settings: Settings) -> list[str]:
    encoder = settings.encoder
    content = f"{'v1' if encoder.projected else 'v2'} features from layer {encoder.layer} of {encoder.name}"
    return [f"{settings.sample_rate} Hz", content, f"pitch from {settings.f0.name}"]


def _listing_again(record: DatasetRecord, workspace: Workspace, need: str) -> Listing:
    """The very files that were prepared before; others that the folder has gained stay out."""
    folder = workspace.root / record.folder
    if record.origin == "experiment":
        raise RvcError(
            f"{need} It came ready-made from {folder}, and can't be cut again. "
            "Use a config that matches it, or run `rvc-mlx preprocess` on the original recordings."
        )
    if gone := [
        source.path for source in record.sources if source.clips and not (folder / source.path).is_file()
    ]:
        raise RvcError(
            f"{need} It can't be cut again, as {len(gone)} of its recordings are gone, such as "
            f"{folder / gone[0]}. Put them back, or run `rvc-mlx preprocess` with this config where they are now."
        )
    sources = tuple(Source(path=source.path, speaker=source.speaker) for source in record.sources)
    return Listing(folder, record.speakers, sources, record.not_audio)


def ensure_prepared(
    run: Run, config: Config, workspace: Workspace, overrides: Mapping[str, Any] | None = None
) -> DatasetRecord:
    """The run's dataset, cut again if `config` needs another rate or other features.

    The caller holds the run's lock. `overrides` are the `{"section.key": value}` already applied to `config`;
    an encoder or tracker named there outranks the flags that `preprocess` was given.
    """
    record = read_record(run)
    flags = {part: name for part, name in record.flags.items() if f"features.{part}" not in (overrides or {})}
    names = wanted(config, flags)
    has: dict[Part, str] = {"encoder": record.encoder.name, "f0": record.f0}
    kept = {part: record for part in has if names[part] in (AUTO, has[part])}
    flags = {part: name for part, name in record.flags.items() if part in kept}
    choices = decide(config, workspace, names, flags, kept)
    if choices.settings == record.settings:
        return record.model_copy(update={"fallbacks": choices.fallbacks})
    pairs = zip(_describe(record.settings), _describe(choices.settings), strict=True)
    old, new = (
        " and ".join(side) for side in zip(*(pair for pair in pairs if pair[0] != pair[1]), strict=True)
    )
    need = f"The dataset {run.name} has {old}, but the config needs {new}."
    listing = _listing_again(record, workspace, need)
    events.info(f"{need} Preparing it again from {listing.folder}.")
    return build(run, listing, choices, workspace, record)
