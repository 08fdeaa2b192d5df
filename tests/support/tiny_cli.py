"""The command line with a narrow discriminator, whose real 71M parameters are not a setting."""

import rvc_mlx.cli
from rvc_mlx.models import discriminator

NARROW = {"SCALE_WIDTHS": (8, 16), "PERIOD_WIDTHS": (1, 8), "PERIODS": {"v1": (2,), "v2": (3,)}}
FULL_WIDTH = {name: getattr(discriminator, name) for name in NARROW}

if __name__ == "__main__":
    vars(discriminator).update(NARROW)
    rvc_mlx.cli.main()
