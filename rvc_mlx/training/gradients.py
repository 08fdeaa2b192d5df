"""The sanitizing clip: what every gradient passes through before it may touch a weight."""

from typing import NamedTuple

import mlx.core as mx

from rvc_mlx.config import TrainConfig
from rvc_mlx.training.stacks import Stacks

Tree = dict[str, mx.array]  # Parameters or their gradients, by dotted path.


class Sanitized(NamedTuple):
    gradients: Tree
    """Repaired and clamped, so always finite."""
    norm: mx.array
    shrink: mx.array
    """The factor that caps the norm. The update applies it, which saves a pass over the gradients."""
    peaks: mx.array
    """Each leaf's largest magnitude on arrival, in the tree's order; not finite if any value wasn't."""


def sanitize(gradients: Tree, settings: TrainConfig) -> Sanitized:
    """Replace NaN and infinities, clamp each value, then find the factor that caps the global norm."""

    def clean(gradient: mx.array) -> mx.array:
        repaired = mx.nan_to_num(gradient, settings.clip_nan, settings.clip_inf, -settings.clip_inf)
        return mx.clip(repaired, -settings.clip_value, settings.clip_value)

    if not gradients:
        return Sanitized({}, mx.array(0.0), mx.array(1.0), mx.zeros((0,)))
    stacks = Stacks(gradients)
    peaks = stacks.reduce_each(mx.max, [mx.abs(stack) for stack in stacks.arrays])
    cleaned = [clean(stack) for stack in stacks.arrays]
    norm = mx.sqrt(stacks.reduce_each(mx.sum, [mx.square(stack) for stack in cleaned]).sum())
    shrink = settings.clip_norm / mx.maximum(norm, settings.clip_norm)
    return Sanitized(stacks.unstack(cleaned), norm, shrink, peaks)
