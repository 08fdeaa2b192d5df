"""One network's weights with its AdamW state, as plain values that a compiled step maps to new ones."""

from typing import NamedTuple

import mlx.core as mx
from mlx import nn
from mlx.optimizers import AdamW
from mlx.utils import tree_map, tree_unflatten

from rvc_mlx.config import TrainConfig
from rvc_mlx.training.gradients import Tree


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


def advance(learner: Learner, gradients: Tree, rate: mx.array, settings: TrainConfig) -> Learner:
    """One AdamW update of the weights named in `gradients`. The others, being frozen, don't even decay."""
    # MLX leaves bias correction off by default, which makes the first steps two to three times RVC's.
    adamw = AdamW(
        0.0, list(settings.betas), settings.adam_epsilon, settings.weight_decay, bias_correction=True
    )
    adamw.state.update(learning_rate=rate, step=learner.updates)
    for path in gradients:
        adamw.state[path] = {"m": learner.first_moments[path], "v": learner.second_moments[path]}
    weights = adamw.apply_gradients(gradients, {path: learner.weights[path] for path in gradients})
    first, second = ({path: adamw.state[path][moment] for path in gradients} for moment in "mv")
    return Learner(
        learner.weights | weights, learner.first_moments | first, learner.second_moments | second, adamw.step
    )


def choose(accept: mx.array, new: Learner, old: Learner) -> Learner:
    """`new` if the scalar `accept` holds, else `old` exactly."""
    return tree_map(
        lambda after, before: after if after is before else mx.where(accept, after, before), new, old
    )
