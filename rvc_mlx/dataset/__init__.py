"""Recordings to clips, features and a filelist; and those back as arrays for training."""

from rvc_mlx.dataset.examples import Arrays, Example, load_example, read_filelist
from rvc_mlx.dataset.fitting import ensure_prepared
from rvc_mlx.dataset.preparing import adopt_experiment, preprocess
from rvc_mlx.dataset.record import DatasetRecord, read_record

__all__ = [
    "Arrays",
    "DatasetRecord",
    "Example",
    "adopt_experiment",
    "ensure_prepared",
    "load_example",
    "preprocess",
    "read_filelist",
    "read_record",
]
