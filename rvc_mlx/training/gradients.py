"""The sanitizing clip: what every gradient passes through before it may touch a weight."""

from typing import NamedTuple

import mlx.core as mx

from rvc_mlx.config import TrainConfig
from rvc_mlx.training.losses import total

Tree = dict[str, mx.array]  # Parameters or their gradients, by dotted path.


class Sanitized(NamedTuple):
    gradients: Tree
    norm: mx.array
    """After repair and clamping, before the cap."""
    peaks: mx.array
    """Each leaf's largest magnitude on arrival, in the tree's order; not finite if any value wasn't."""


def leaf_sum(x: mx.array) -> mx.array:
    """In two stages, which on the CPU is several times quicker and rounds less than one long sum."""
    return x.sum(axis=0).sum()


def sanitize(gradients: Tree, settings: TrainConfig) -> Sanitized:
    """Replace NaN and infinities, clamp each value, then cap the global norm."""

    def clean(gradient: mx.array) -> mx.array:
        repaired = mx.nan_to_num(gradient, settings.clip_nan, settings.clip_inf, -settings.clip_inf)
        return mx.clip(repaired, -settings.clip_value, settings.clip_value)

    peaks = mx.stack([mx.abs(gradient).max() for gradient in gradients.values()])
    cleaned = {path: clean(gradient) for path, gradient in gradients.items()}
    norm = mx.sqrt(total([leaf_sum(mx.square(gradient)) for gradient in cleaned.values()]))
    shrink = settings.clip_norm / mx.maximum(norm, settings.clip_norm)
    return Sanitized({path: gradient * shrink for path, gradient in cleaned.items()}, norm, peaks)
