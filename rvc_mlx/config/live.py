"""Settings of live conversion, beyond those of any conversion."""

from pydantic import Field

from rvc_mlx.config.convert import FlagOptions

STEP_MS = 20
"""A frame of the content encoder."""
MAX_BLOCK_MS = 2000
LOOKAHEAD_MS = 300


class StreamOptions(FlagOptions):
    """How sound is cut into blocks. The delay is the sum of the two, and 5 to 9 ms."""

    block_ms: float | None = Field(None, ge=STEP_MS, le=MAX_BLOCK_MS)
    """Sound converted at a time, rounded to 20 ms. By default the shortest that this machine sustains."""
    lookahead_ms: float | None = Field(None, ge=STEP_MS, le=1000)
    """How much of what follows a block is heard before it is converted; more makes words clearer.
    By default 300, or --block-ms if that is given and shorter."""
