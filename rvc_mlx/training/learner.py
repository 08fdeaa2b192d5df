"""One network's weights with its AdamW state, as plain values that a compiled step maps to new ones."""

from typing import NamedTuple

import mlx.core as mx
from mlx import nn
from mlx.utils import tree_map, tree_unflatten

from rvc_mlx.config import TrainConfig
from rvc_mlx.training.gradients import Sanitized, Tree


class Learner(NamedTuple):
    weights: Tree
    first_moments: Tree
    second_moments: Tree
    updates: mx.array
    """How many updates the moments have seen."""


def new_learner(weights: Tree) -> Learner:
    zeros = [tree_map(mx.zeros_like, weights) for _ in range(2)]
    return Learner(weights, zeros[0], zeros[1], mx.array(0, mx.int32))


def bind(network: nn.Module, weights: Tree) -> None:
    """Make `network` compute with `weights`."""
    network.update(tree_unflatten(list(weights.items())))


def advance(
    learner: Learner, sanitized: Sanitized, rate: mx.array, settings: TrainConfig, accept: mx.array
) -> Learner:
    """One AdamW update, as PyTorch's, or none unless the scalar `accept` holds.

    Weights that have no gradient, being frozen, don't even decay. Refusal and the cap on the norm act on
    the scalar factors alone, so each tensor takes one kernel, which can write in place. With MLX's own
    AdamW it would take six, and the old and the new state would be in memory together.
    """
    beta1, beta2 = settings.betas
    taken, count = accept.astype(mx.float32), learner.updates + 1
    kept1, kept2 = mx.where(accept, beta1, 1.0), mx.where(accept, beta2, 1.0)
    share1 = taken * (1 - beta1) * sanitized.shrink
    share2 = taken * (1 - beta2) * mx.square(sanitized.shrink)
    decay = 1 - taken * rate * settings.weight_decay
    correction2 = mx.sqrt(1 - beta2**count)
    stride, epsilon = taken * rate * correction2 / (1 - beta1**count), settings.adam_epsilon * correction2
    weights, first, second = (dict(tree) for tree in learner[:3])
    for path, gradient in sanitized.gradients.items():
        first[path] = kept1 * first[path] + share1 * gradient
        second[path] = kept2 * second[path] + share2 * gradient * gradient
        weights[path] = decay * weights[path] - stride * first[path] / (mx.sqrt(second[path]) + epsilon)
    return Learner(weights, first, second, learner.updates + accept)
