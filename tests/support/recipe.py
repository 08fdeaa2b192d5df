"""Full-size synthetic weights, regenerated from the manifests in tests/data/manifests."""

import csv
import zlib
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[1] / "data"


def manifest(name):
    with (DATA / "manifests" / f"{name}.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def shape_of(row):
    return tuple(int(size) for size in row["shape"].split(",") if size)


def recipe_weights(name):
    """The state dict that the golden outputs were computed with: torch's keys and axes, in NumPy."""
    tensors = {}
    for row in manifest(name):
        noise = np.random.RandomState(zlib.crc32(row["key"].encode())).standard_normal(shape_of(row))
        tensor = np.asarray(float(row["mean"]) + float(row["std"]) * np.clip(noise, -3, 3))
        tensor = tensor.astype(row["dtype"])
        expected = float(row["sum"])
        assert abs(tensor.sum(dtype=np.float64) - expected) <= 1e-6 * max(1, abs(expected)), row["key"]
        tensors[row["key"]] = tensor
    return tensors


def golden(name):
    """One of the small golden files kept in tests/data/golden."""
    with np.load(DATA / "golden" / f"{name}.npz") as arrays:
        return dict(arrays)
