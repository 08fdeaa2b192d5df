"""A TrainState on disk: one folder, written whole or not at all, with a digest of every file."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx

from rvc_mlx import storage
from rvc_mlx.config import Config, EncoderSpec
from rvc_mlx.errors import RvcError
from rvc_mlx.storage import Run
from rvc_mlx.training.learner import Learner
from rvc_mlx.training.standing import Best, Marks, Standing
from rvc_mlx.training.state import Health, Position, TrainState

FORMAT_VERSION = 1
RECORD = "state.json"
BEST = "best.safetensors"
MOMENTS = ("first_moments", "second_moments")


class DamagedCheckpoint(RvcError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    """A state, with what it was trained under."""

    state: TrainState
    config: Config
    encoder: EncoderSpec
    dataset_digest: str


def folder_for(run: Run, step: int) -> Path:
    return run.checkpoints / f"step-{step:08d}"


def step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step-"))


def saved_folders(run: Run) -> list[Path]:
    """Oldest first."""
    folders = run.checkpoints.glob("step-*")
    return sorted(
        (folder for folder in folders if folder.name.removeprefix("step-").isdecimal()), key=step_of
    )


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _record_digest(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def _write_arrays(path: Path, arrays: dict[str, mx.array]) -> None:
    try:
        mx.save_safetensors(str(path), arrays)
    except RuntimeError as error:  # How MLX reports a failed write.
        raise OSError(str(error)) from error


def _save_standing(folder: Path, state: TrainState) -> dict[str, Any]:
    """Each checkpoint carries the best voice up to its step, so pruning and going back can't lose it."""
    standing, best = state.standing, state.standing.best
    if best and best.step != state.position.step:
        _write_arrays(folder / BEST, best.weights)
    return {
        "basis": standing.basis,
        "steps": standing.steps,
        "scores": standing.scores,
        "latest": standing.latest and asdict(standing.latest),
        "best": best and {"marks": asdict(best.marks), "smoothed": best.smoothed},
    }


def save(run: Run, checkpoint: Checkpoint) -> Path:
    state = checkpoint.state
    folder = folder_for(run, state.position.step)
    with storage.atomic(folder) as temporary:
        temporary.mkdir()
        for network, learner in state.learners.items():
            moments = {f"{kind}/{path}": x for kind in MOMENTS for path, x in getattr(learner, kind).items()}
            _write_arrays(temporary / f"{network}.safetensors", learner.weights)
            _write_arrays(temporary / f"{network}_optimizer.safetensors", moments)
        standing = _save_standing(temporary, state)
        record = {
            "format_version": FORMAT_VERSION,
            "position": asdict(state.position),
            "health": asdict(state.health),
            "updates": {network: learner.updates.item() for network, learner in state.learners.items()},
            "origin": state.origin,
            "fallbacks": state.fallbacks,
            "standing": standing,
            "config": checkpoint.config.model_dump(mode="json"),
            "encoder": checkpoint.encoder.model_dump(),
            "dataset_digest": checkpoint.dataset_digest,
            "files": {path.name: file_digest(path) for path in sorted(temporary.iterdir())},
        }
        (temporary / RECORD).write_text(json.dumps(record | {"digest": _record_digest(record)}, indent=1))
    return folder


def prune(run: Run, keep: int) -> None:
    for folder in saved_folders(run)[:-keep]:
        # Renamed first, so that a kill part-way leaves no torn checkpoint under a good name.
        storage.remove(folder.rename(folder.with_name(storage.PARTIAL_PREFIX + folder.name)))


def _verified_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise RvcError(f"{folder} was written by a newer rvc-mlx. Upgrade to continue from it.")
        if record.pop("digest") != _record_digest(record):
            raise ValueError(f"{RECORD} has changed since it was written")
        for name, digest in record["files"].items():
            if file_digest(folder / name) != digest:
                raise ValueError(f"{name} has changed since it was written")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise DamagedCheckpoint(f"The checkpoint {folder} is damaged ({error}).") from error
    return record


def _read_arrays(path: Path) -> dict[str, mx.array]:
    arrays = mx.load(str(path))
    assert isinstance(arrays, dict)
    mx.eval(arrays)  # Loading is lazy, and the file may be pruned later.
    return arrays


def _load_standing(folder: Path, record: dict[str, Any], state: TrainState) -> Standing:
    if not (saved := record.get("standing")):
        return Standing()
    latest, best = saved["latest"], saved["best"]
    if best:
        weights = _read_arrays(folder / BEST) if BEST in record["files"] else state.inference_weights
        best = Best(Marks(**best["marks"]), best["smoothed"], dict(sorted(weights.items())))
    return Standing(saved["basis"], saved["steps"], saved["scores"], latest and Marks(**latest), best)


def load(folder: Path) -> Checkpoint:
    record = _verified_record(folder)
    learners = {}
    for network, updates in record["updates"].items():
        weights = _read_arrays(folder / f"{network}.safetensors")
        moments = _read_arrays(folder / f"{network}_optimizer.safetensors")
        first, second = ({path: moments[f"{kind}/{path}"] for path in weights} for kind in MOMENTS)
        learners[network] = Learner(weights, first, second, mx.array(updates, mx.int32))
    position, health = Position(**record["position"]), Health(**record["health"])
    state = TrainState(learners, position, health, record["origin"], record["fallbacks"])
    state.standing = _load_standing(folder, record, state)
    config, encoder = Config.model_validate(record["config"]), EncoderSpec.model_validate(record["encoder"])
    return Checkpoint(state, config, encoder, record["dataset_digest"])
