"""Go on in a new process after macOS has stopped the GPU. Only for programs that do nothing but train."""

import os
import sys

from rvc_mlx import events
from rvc_mlx.training.host import GpuInterrupted
from rvc_mlx.training.machines import launched_with_others

RESTARTS_VARIABLE = "RVC_MLX_RESTARTS"


def was_restarted() -> bool:
    return RESTARTS_VARIABLE in os.environ


def restart_if_allowed(error: GpuInterrupted) -> None:
    """Replace this process with a new one, unless the last few reached no new checkpoint."""
    count, _, checkpoint = os.environ.get(RESTARTS_VARIABLE, "0 ").partition(" ")
    restarts = int(count) if checkpoint == error.last_checkpoint else 0
    if restarts < error.restarts_allowed and not launched_with_others():
        events.warn(
            "macOS's GPU watchdog stopped training. Resuming from the last checkpoint in a new process."
        )
        history = {RESTARTS_VARIABLE: f"{restarts + 1} {error.last_checkpoint}"}
        os.execve(sys.executable, sys.orig_argv, os.environ | history)
