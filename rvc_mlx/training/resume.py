"""Choose the checkpoint to continue from, and square it with today's settings."""

import itertools
import shutil
from pathlib import Path

from rvc_mlx import events
from rvc_mlx.config import Config, EncoderSpec
from rvc_mlx.errors import RvcError
from rvc_mlx.storage import Run
from rvc_mlx.training import checkpoint
from rvc_mlx.training.checkpoint import Checkpoint, DamagedCheckpoint

RESTART_REMEDY = "start again with --restart, which keeps the old files, or prepare under another --name"


def newest_whole(run: Run) -> Checkpoint | None:
    """None only if the run has no checkpoint at all."""
    folders = checkpoint.saved_folders(run)
    for folder in reversed(folders):
        try:
            return checkpoint.load(folder)
        except DamagedCheckpoint as error:
            events.warn(f"{error} Looking for an earlier one.")
    if folders:
        raise RvcError(
            f"Every checkpoint in {run.checkpoints} is damaged. Restore a backup, or {RESTART_REMEDY}."
        )
    return None


def at_step(run: Run, step: int) -> Checkpoint:
    steps = [checkpoint.step_of(folder) for folder in checkpoint.saved_folders(run)]
    choices = f"It has: {', '.join(map(str, steps))}." if steps else "It has none; leave out --resume-step."
    if step not in steps:
        raise RvcError(f"{run.name} has no checkpoint at step {step}. {choices}")
    try:
        return checkpoint.load(checkpoint.folder_for(run, step))
    except DamagedCheckpoint as error:
        raise RvcError(f"{error} Choose another step. {choices}") from error


def differences(then: Config, now: Config, *sections: str) -> list[str]:
    return [
        f"{section}.{key} was {old} and is now {new}"
        for section in sections
        for key, old in getattr(then, section)
        if (new := getattr(getattr(now, section), key)) != old
    ]


def check_network(saved: Checkpoint, config: Config, what: str, remedy: str) -> None:
    """Refuse a config whose network is not the checkpoint's."""
    comparable = config.audio.model_copy(
        update=saved.config.audio.model_dump(include={"mel_bands", "magnitude_epsilon", "mel_floor"})
    )
    if changed := differences(
        saved.config, config.model_copy(update={"audio": comparable}), "audio", "model"
    ):
        raise RvcError(
            f"The settings do not fit {what}: {'; '.join(changed)}. Change them back, or {remedy}."
        )


def same_features(one: EncoderSpec, other: EncoderSpec) -> bool:
    """An encoder given by path is the same wherever it has moved."""
    return (one.fingerprint or one.name, one.layer) == (other.fingerprint or other.name, other.layer)


def check_encoder(saved: Checkpoint, encoder: EncoderSpec) -> None:
    if not same_features(saved.encoder, encoder):
        raise RvcError(
            f"The checkpoint learned from layer {saved.encoder.layer} of {saved.encoder.name}, but "
            f"features.encoder and features.encoder_layer now give layer {encoder.layer} of {encoder.name}. "
            f"Change them back, or {RESTART_REMEDY}."
        )


def set_aside_after(run: Run, step: int | None) -> None:
    """Move what is newer than `step` (None: everything) out of the way. Nothing is deleted."""
    later: list[Path] = [
        f for f in checkpoint.saved_folders(run) if step is None or checkpoint.step_of(f) > step
    ]
    records = [path for path in (run.metrics, run.validation, run.config) if path.exists()]
    if step is None:
        later += [
            path
            for path in (*records, run.training_record, run.samples, run.report, run.trackers)
            if path.exists()
        ]
    if not later:
        return
    place = next(place for n in itertools.count(1) if not (place := run.set_aside / str(n)).exists())
    place.mkdir(parents=True)
    for path in records if step is not None else ():
        shutil.copy(path, place)
    for path in later:
        path.rename(place / path.name)
    events.info(f"Moved {', '.join(path.name for path in later)} to {place}.")
