"""Limits on what a network's settings may cost together, where each alone is within its range.

A small file can describe a network that would take all of a machine's memory. Every limit is several
times what RVC's largest network needs.
"""

from itertools import accumulate
from operator import mul
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rvc_mlx.config.network import ModelConfig

MAX_PARAMETERS = 400_000_000
MAX_HEADS = 16
MAX_FFN_VALUES = 65_536
MAX_DECODER_VALUES = 1_000_000
WAVENET_LAYERS = 28  # Of the flow and the posterior encoder together.
CONVOLUTIONS_PER_BLOCK = 6
OUTPUT_TAPS = 7


def _decoder_stages(model: "ModelConfig") -> list[tuple[int, int, int]]:
    """The width, the steps in a frame and the upsampler's taps of each."""
    if model.decoder != "hifigan":
        return [(model.decoder_width, 1, 0)]
    stages = zip(accumulate(model.upsample_rates, mul), model.upsample_kernels, strict=True)
    return [(model.decoder_width >> number, *stage) for number, stage in enumerate(stages, 1)]


def rough_parameters(model: "ModelConfig") -> int:
    """The generator's in training, counting only the layers that grow with the square of a width."""
    hidden, block_taps = model.hidden_width, CONVOLUTIONS_PER_BLOCK * sum(model.resblock_kernels)
    prior = model.layers * hidden * (4 * hidden + 2 * model.ffn_width * model.ffn_kernel)
    wavenets = WAVENET_LAYERS * hidden * (12 * hidden + 2 * model.speaker_width)
    decoder = sum(width**2 * (2 * taps + block_taps) for width, _, taps in _decoder_stages(model))
    return prior + wavenets + decoder


def check_costs(model: "ModelConfig") -> None:
    """Raises ValueError with the cause."""
    widest = max(width * steps for width, steps, _ in _decoder_stages(model))
    for cost, limit, cause in (
        (model.heads, MAX_HEADS, "model.heads asks for {:,} heads"),
        (
            model.ffn_width * model.ffn_kernel,
            MAX_FFN_VALUES,
            "model.ffn_width and model.ffn_kernel need {:,} values a frame",
        ),
        (
            widest * max(*model.resblock_kernels, OUTPUT_TAPS),
            MAX_DECODER_VALUES,
            "model.decoder_width, model.upsample_rates and model.resblock_kernels need {:,} values a frame",
        ),
        (
            rough_parameters(model),
            MAX_PARAMETERS,
            "model.hidden_width, model.ffn_width, model.layers and model.decoder_width make {:,} weights",
        ),
    ):
        if cost > limit:
            raise ValueError(f"{cause.format(cost)}, over the limit of {limit:,}; use smaller sizes")
