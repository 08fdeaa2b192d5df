"""The CSV files that are the record of a run."""

import math
import os
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from rvc_mlx import storage

METRICS_COLUMNS = (
    *("step", "epoch", "loss_mel", "loss_kl", "loss_fm", "loss_adv", "loss_disc"),
    *("grad_norm_g", "grad_norm_d", "lr", "seconds", "lr_d", "loss_scale", "skipped", "repaired"),
)
OTHER_PREFIX = "other_"  # Of what is measured on the other speaker's clip.
_JUDGED = ("pitch_cents", "voicing", "content", "likeness")
VALIDATION_COLUMNS = (
    *("step", "epoch", "mel_l1", "clips", "score", "smoothed"),
    *_JUDGED,
    *(OTHER_PREFIX + name for name in _JUDGED),
)


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


def read_columns(path: Path) -> dict[str, np.ndarray]:
    """A table's whole rows, with NaN for blanks. Eight bytes a cell, however long it is."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        columns = {name: array("d") for name in next(file, "").rstrip().split(",")}
        for line in file:
            if line.endswith("\n") and len(cells := line.split(",")) == len(columns):
                for column, cell in zip(columns.values(), cells, strict=True):
                    column.append(_number(cell))
    return {name: np.frombuffer(column) for name, column in columns.items()}


class Table:
    """Rows of numbers by step. Opening it drops the rows after `step`, which will be run again."""

    def __init__(self, path: Path, columns: Sequence[str], step: int) -> None:
        self._path, self._columns = path, columns
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
        rows = [line.split(",") for line in text.split("\n")[1:-1]]  # A last line with no end is torn.
        rows = [row for row in rows if row[0].isdecimal() and int(row[0]) <= step]
        kept = [row + [""] * (len(columns) - len(row)) for row in rows]
        storage.write_text(path, "".join(",".join(row) + "\n" for row in [columns, *kept]))

    def append(self, row: Mapping[str, float]) -> None:
        cells = (f"{row[column]:.9g}" if column in row else "" for column in self._columns)
        with storage.writing(self._path), self._path.open("a") as file:
            file.write(",".join(cells) + "\n")

    def sync(self) -> None:
        """Before a checkpoint, so that a power cut can't leave it ahead of its rows."""
        with storage.writing(self._path), self._path.open("a") as file:
            os.fsync(file.fileno())
