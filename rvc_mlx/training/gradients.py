"""The sanitizing clip: what every gradient passes through before it may touch a weight."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import mlx.core as mx

from rvc_mlx.config import TrainConfig

Tree = dict[str, mx.array]  # Parameters or their gradients, by dotted path.

SMALL_VALUES = 4096


class Sanitized(NamedTuple):
    gradients: Tree
    """Repaired and clamped, so always finite."""
    norm: mx.array
    shrink: mx.array
    """The factor that caps the norm. The update applies it, which saves a pass over the gradients."""
    peaks: mx.array
    """Each leaf's largest magnitude on arrival, in the tree's order; not finite if any value wasn't."""


class Pack(NamedTuple):
    """Leaves of one shape, along a new first axis."""

    paths: list[str]
    rows: mx.array


def _packed(tree: Tree) -> list[Pack]:
    """Small leaves go together by shape, as two thirds of all are biases and gains, and each operation on
    one is a kernel to launch. A large leaf goes alone, and is not copied."""
    groups = defaultdict(list)
    for path, leaf in tree.items():
        groups[leaf.shape if leaf.size <= SMALL_VALUES else path].append(path)
    return [Pack(paths, mx.stack([tree[path] for path in paths])) for paths in groups.values()]


def _by_row(reduce: Callable[..., mx.array], rows: mx.array) -> mx.array:
    """A large leaf takes two stages, which on the CPU is several times quicker and rounds less."""
    if rows.size > SMALL_VALUES * len(rows):
        rows = reduce(rows, axis=1)
    return reduce(rows, axis=list(range(1, rows.ndim)))


def _by_leaf(reduce: Callable[..., mx.array], packs: list[Pack], order: Iterable[str]) -> mx.array:
    places = {path: place for place, path in enumerate(path for pack in packs for path in pack.paths)}
    values = mx.concatenate([_by_row(reduce, pack.rows) for pack in packs])
    return values[mx.array([places[path] for path in order])]


def leaf_sums(tree: Tree) -> mx.array:
    """In the order of the sorted paths."""
    return _by_leaf(mx.sum, _packed(tree), sorted(tree))


def sanitize(gradients: Tree, settings: TrainConfig) -> Sanitized:
    """Replace NaN and infinities, clamp each value, then find the factor that caps the global norm."""

    def clean(gradient: mx.array) -> mx.array:
        repaired = mx.nan_to_num(gradient, settings.clip_nan, settings.clip_inf, -settings.clip_inf)
        return mx.clip(repaired, -settings.clip_value, settings.clip_value)

    if not gradients:
        return Sanitized({}, mx.array(0.0), mx.array(1.0), mx.zeros((0,)))
    packs = _packed(gradients)
    peaks = _by_leaf(mx.max, [Pack(paths, mx.abs(rows)) for paths, rows in packs], gradients)
    packs = [Pack(paths, clean(rows)) for paths, rows in packs]
    norm = mx.sqrt(mx.concatenate([_by_row(mx.sum, mx.square(rows)) for _, rows in packs]).sum())
    cleaned = {
        path: row.squeeze(0)
        for paths, rows in packs
        for path, row in zip(paths, mx.split(rows, len(paths)), strict=True)
    }
    return Sanitized(cleaned, norm, settings.clip_norm / mx.maximum(norm, settings.clip_norm), peaks)
