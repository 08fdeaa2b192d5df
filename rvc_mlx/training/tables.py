"""The CSV files that are the record of a run."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from rvc_mlx import storage

METRICS_COLUMNS = (
    *("step", "epoch", "loss_mel", "loss_kl", "loss_fm", "loss_adv", "loss_disc"),
    *("grad_norm_g", "grad_norm_d", "lr", "seconds", "lr_d", "loss_scale", "skipped", "repaired"),
)
VALIDATION_COLUMNS = ("step", "epoch", "mel_l1", "clips")


class Table:
    """Rows of numbers by step. Opening it drops the rows after `step`, which will be run again."""

    def __init__(self, path: Path, columns: Sequence[str], step: int) -> None:
        self._path, self._columns = path, columns
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
        rows = [line.split(",") for line in text.split("\n")[1:-1]]  # A last line with no end is torn.
        kept = [row for row in rows if row[0].isdecimal() and int(row[0]) <= step]
        storage.write_text(path, "".join(",".join(row) + "\n" for row in [columns, *kept]))

    def append(self, row: Mapping[str, float]) -> None:
        cells = (f"{row[column]:.9g}" if column in row else "" for column in self._columns)
        with storage.writing(self._path), self._path.open("a") as file:
            file.write(",".join(cells) + "\n")

    def sync(self) -> None:
        """Before a checkpoint, so that a power cut can't leave it ahead of its rows."""
        with storage.writing(self._path), self._path.open("a") as file:
            os.fsync(file.fileno())
