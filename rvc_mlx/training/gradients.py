"""The sanitizing clip: what every gradient passes through before it may touch a weight."""

from collections.abc import Callable
from typing import NamedTuple

import mlx.core as mx

from rvc_mlx.config import TrainConfig
from rvc_mlx.training.losses import total

Tree = dict[str, mx.array]  # Parameters or their gradients, by dotted path.

ONE_STAGE_VALUES = 4096


class Sanitized(NamedTuple):
    gradients: Tree
    """Repaired and clamped, so always finite."""
    norm: mx.array
    shrink: mx.array
    """The factor that caps the norm. The update applies it, which saves a pass over the gradients."""
    peaks: mx.array
    """Each leaf's largest magnitude on arrival, in the tree's order; not finite if any value wasn't."""


def _reduced(reduce: Callable[..., mx.array], x: mx.array) -> mx.array:
    """A large tensor in two stages, which on the CPU is several times quicker and rounds less."""
    return reduce(reduce(x, axis=0) if x.size > ONE_STAGE_VALUES else x)


def leaf_sum(x: mx.array) -> mx.array:
    return _reduced(mx.sum, x)


def sanitize(gradients: Tree, settings: TrainConfig) -> Sanitized:
    """Replace NaN and infinities, clamp each value, then find the factor that caps the global norm."""

    def clean(gradient: mx.array) -> mx.array:
        repaired = mx.nan_to_num(gradient, settings.clip_nan, settings.clip_inf, -settings.clip_inf)
        return mx.clip(repaired, -settings.clip_value, settings.clip_value)

    if not gradients:
        return Sanitized({}, mx.array(0.0), mx.array(1.0), mx.zeros((0,)))
    peaks = mx.stack([_reduced(mx.max, mx.abs(gradient)) for gradient in gradients.values()])
    cleaned = {path: clean(gradient) for path, gradient in gradients.items()}
    norm = mx.sqrt(total([leaf_sum(mx.square(gradient)) for gradient in cleaned.values()]))
    return Sanitized(cleaned, norm, settings.clip_norm / mx.maximum(norm, settings.clip_norm), peaks)
