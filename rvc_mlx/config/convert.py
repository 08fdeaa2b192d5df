"""Settings of one conversion."""

from typing import Literal

from pydantic import Field

from rvc_mlx.config.section import Section


BitDepth = Literal[16, 24, "float"]


class ConvertOptions(Section):
    """How to convert."""

    index_rate: float = Field(0.75, ge=0, le=1)
    """How far the content is pulled toward the voice's own recordings."""
