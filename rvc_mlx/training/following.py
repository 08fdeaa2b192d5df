"""Where a run stands, read from its files by a process that is not the one training it."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from rvc_mlx import storage
from rvc_mlx.evaluation.drawing import Curve
from rvc_mlx.evaluation.measures import MEASURES
from rvc_mlx.evaluation.trend import WORDS
from rvc_mlx.storage import Run
from rvc_mlx.training import checkpoint, finish
from rvc_mlx.training.tables import OTHER_PREFIX, read_columns

PACE_STEPS = 50
_NONE = np.zeros(0)


@dataclass(frozen=True)
class Snapshot:
    busy: bool
    """Some process is preparing or training it."""
    step: int
    last_step: int | None
    saved_step: int | None
    """Of the newest checkpoint."""
    best_step: int | None
    voice_step: int | None
    """The step that was written as the voice. None until the run has ended well."""
    seconds_left: float | None
    trend: str | None
    collapse: str | None
    device: str | None
    started_from: str | None
    fallbacks: list[str]


@lru_cache(maxsize=64)
def _parsed(path: Path, _version: tuple[int, int]) -> dict[str, np.ndarray]:
    return read_columns(path)


def _table(path: Path) -> dict[str, np.ndarray]:
    """Parsed again only once it has changed."""
    try:
        status = path.stat()
        return _parsed(path, (status.st_mtime_ns, status.st_size))
    except OSError:  # Not yet written, or just set aside.
        return {}


def _line(table: dict[str, np.ndarray], column: str) -> tuple[np.ndarray, np.ndarray]:
    return (table["step"], table[column]) if {"step", column} <= table.keys() else (_NONE, _NONE)


def snapshot(run: Run) -> Snapshot:
    busy, record = storage.is_locked(run.lock_file), finish.read_record(run)
    steps, seconds = _line(_table(run.metrics), "seconds")
    step, last_step = int(np.nanmax(steps, initial=0)), record.get("last_step")
    recent = seconds[1:][-PACE_STEPS:]  # The first step compiles, and the median passes over others that do.
    paced = busy and last_step and len(recent) and np.isfinite(recent).all()
    return Snapshot(
        busy=busy,
        step=step,
        last_step=last_step,
        saved_step=max(map(checkpoint.step_of, checkpoint.saved_folders(run)), default=None),
        best_step=record.get("best_step"),
        voice_step=record.get("voice_step"),
        seconds_left=float(np.median(recent)) * max(last_step - step, 0) if paced else None,
        trend=WORDS.get(record.get("trend", "")),
        collapse=record.get("collapse"),
        device=record.get("device"),
        started_from=record.get("started_from"),
        fallbacks=record.get("fallbacks", []),
    )


def scores(run: Run) -> dict[int, float]:
    """Of 100, by step."""
    rows = zip(*_line(_table(run.validation), "score"), strict=True)
    return {int(step): float(score) for step, score in rows if np.isfinite([step, score]).all()}


def curves(run: Run) -> list[Curve]:
    """The few that say how it is going. The run's report has them all."""
    metrics, validation = _table(run.metrics), _table(run.validation)
    likeness = {
        "held out": _line(validation, "likeness"),
        "another speaker": _line(validation, f"{OTHER_PREFIX}likeness"),
    }
    return [
        Curve("Mel loss", {"lower is better": _line(metrics, "loss_mel")}),
        Curve("Score", {"of 100": _line(validation, "score"), "smoothed": _line(validation, "smoothed")}),
        Curve(MEASURES["likeness"].title, likeness),
    ]
