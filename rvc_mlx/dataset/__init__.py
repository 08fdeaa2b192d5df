"""Recordings to clips, features and a filelist; and those back as arrays for training."""

from rvc_mlx.dataset.examples import Arrays, Example, load_example, read_filelist
from rvc_mlx.dataset.preparing import ensure_prepared, preprocess
from rvc_mlx.dataset.record import DatasetRecord, read_record

__all__ = [
    "Arrays",
    "DatasetRecord",
    "Example",
    "ensure_prepared",
    "load_example",
    "preprocess",
    "read_filelist",
    "read_record",
]
