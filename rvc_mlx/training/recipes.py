"""Which preset to train, for a user who names none."""

from rvc_mlx import events, pretrained
from rvc_mlx.config import load_config
from rvc_mlx.models import device
from rvc_mlx.storage import Workspace

QUICK, FINE_TUNE = "quick.yaml", "40k.yaml"


def choose_preset(workspace: Workspace) -> tuple[str, str]:
    """The best that this machine can train in reasonable time, and why. It may download the base."""
    if not device.on_gpu():
        return QUICK, "there is no GPU to fine-tune RVC's 40k base on"
    try:
        pretrained.fetch("contentvec", workspace)  # The base understands no other encoder.
        pretrained.base_files(load_config(FINE_TUNE), workspace)
    except pretrained.HubRefused as error:
        events.fallback(f"Training {QUICK} in place of fine-tuning RVC's 40k base. {error}")
        return QUICK, "the hub refused RVC's 40k base or its encoder"
    return FINE_TUNE, "it and a GPU are here"
