"""Where a run stands, read from its files by a process that is not the one training it."""

import json
import time
from dataclasses import dataclass, field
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
BYTES_READ_PER_SECOND = 500_000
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
    skipped_steps: int
    seconds_left: float | None
    trend: str | None
    collapse: str | None
    device: str | None
    started_from: str | None
    fallbacks: list[str]


@dataclass
class _Reading:
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    version: tuple[int, int] | None = None
    good_until: float = 0


@lru_cache(maxsize=256)
def _last_reading(_path: Path) -> _Reading:
    return _Reading()


def _table(path: Path) -> dict[str, np.ndarray]:
    """Read again once it has changed, but a long one so seldom that following costs training little."""
    reading, started = _last_reading(path), time.monotonic()
    try:
        status = path.stat()
        version = status.st_mtime_ns, status.st_size
        if version != reading.version and started >= reading.good_until:
            reading.columns, reading.version = read_columns(path), version
            reading.good_until = started + status.st_size / BYTES_READ_PER_SECOND
    except OSError:  # Not yet written, or just set aside.
        return {}
    return reading.columns


def _line(table: dict[str, np.ndarray], column: str) -> tuple[np.ndarray, np.ndarray]:
    return (table["step"], table[column]) if {"step", column} <= table.keys() else (_NONE, _NONE)


def snapshot(run: Run) -> Snapshot:
    busy, record = storage.is_locked(run.lock_file), finish.read_record(run)
    metrics = _table(run.metrics)
    steps, seconds = _line(metrics, "seconds")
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
        skipped_steps=int(np.nansum(_line(metrics, "skipped")[1])),
        seconds_left=float(np.median(recent)) * max((last_step or 0) - step, 0) if paced else None,
        trend=WORDS.get(record.get("trend", "")),
        collapse=record.get("collapse"),
        device=record.get("device"),
        started_from=record.get("started_from"),
        fallbacks=record.get("fallbacks", []),
    )


def failure(run: Run) -> str:
    """Why the run's guard stopped it."""
    try:
        report = json.loads(run.failure_report.read_bytes())
        cause = f" at step {report['step']}: {report['cause']}"
    except (OSError, ValueError, LookupError, TypeError):
        cause = ""
    return f"Training stopped{cause}. Earlier checkpoints are untouched. See {run.failure_report}."


def scores(run: Run) -> dict[int, float]:
    """Of 100, by step."""
    rows = zip(*_line(_table(run.validation), "score"), strict=True)
    found = {int(step): float(score) for step, score in rows if np.isfinite([step, score]).all()}
    record = finish.read_record(run)  # A checkpoint that was scored after it was saved has no row.
    return found | ({record["best_step"]: record["best_score"]} if record.get("best_score") else {})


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
