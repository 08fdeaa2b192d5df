"""How long a run lasts, and its learning rates along the way."""

import math

from rvc_mlx.config import TrainConfig
from rvc_mlx.training.state import Position

# A rule of thumb, not a measurement: show the network about 50 hours of audio.
DEFAULT_MINUTES_HEARD = 3000
DEFAULT_EPOCH_RANGE = (20, 300)


def default_length(settings: TrainConfig, dataset_minutes: float) -> tuple[dict[str, int], str]:
    """The limit for a run that was given none, and the reason for it."""
    if settings.schedule == "cosine" and settings.cosine_steps:
        steps = settings.cosine_steps
        return {"max_steps": steps}, f"{steps} steps, the length of its cosine schedule"
    fewest, most = DEFAULT_EPOCH_RANGE
    epochs = min(max(round(DEFAULT_MINUTES_HEARD / dataset_minutes), fewest), most)
    return {"max_epochs": epochs}, f"{epochs} epochs, to suit {dataset_minutes:.1f} minutes of audio"


def _decay(settings: TrainConfig, position: Position, last_step: int) -> float:
    if settings.schedule == "constant":
        return 1
    if settings.schedule == "exponential":
        return settings.epoch_decay**position.epoch
    if settings.schedule == "multistep":
        return settings.milestone_decay ** sum(
            position.step >= milestone for milestone in settings.milestones
        )
    cycles = position.step / (settings.cosine_steps or last_step)
    phase = cycles % 1 if settings.schedule == "cosine_restarts" else min(cycles, 1)
    return settings.cosine_floor + (1 - settings.cosine_floor) * (1 + math.cos(math.pi * phase)) / 2


def rates(settings: TrainConfig, position: Position, last_step: int) -> tuple[float, float]:
    """The generator's and the discriminator's rates for the step that starts at `position`."""
    warm_up = min((position.step + 1) / max(settings.warmup_steps, 1), 1)
    factor = warm_up * _decay(settings, position, last_step)
    return factor * settings.learning_rate, factor * (settings.learning_rate_d or settings.learning_rate)
