"""Change of sample rate, with no delay and a length known in advance."""

from collections.abc import Iterator

import numpy as np
import soxr

from rvc_mlx.audio.blocks import Blocks, join, rechunk


def resampled_length(samples: int, from_rate: int, to_rate: int) -> int:
    """The same duration to the nearest sample. Something never becomes nothing."""
    return max((2 * samples * to_rate + from_rate) // (2 * from_rate), min(samples, 1))


def fit_length(blocks: Blocks, samples: int) -> Iterator[np.ndarray]:
    """Cut the stream to `samples`, or end it with silence."""
    for block in blocks:
        if samples > 0:
            yield block[:samples]
        samples -= len(block)
    if samples > 0:
        yield np.zeros(samples, np.float32)


def resample_blocks(blocks: Blocks, from_rate: int, to_rate: int) -> Iterator[np.ndarray]:
    """Mono blocks at another rate, `resampled_length` samples in all."""
    if from_rate == to_rate:
        yield from blocks
        return
    stream = soxr.ResampleStream(from_rate, to_rate, 1, dtype="float32", quality="HQ")
    taken = given = 0
    for block in rechunk(blocks):
        converted = stream.resample_chunk(np.ascontiguousarray(block, np.float32))
        taken += len(block)
        given += len(converted)
        if len(converted):
            yield converted
    rest = stream.resample_chunk(np.zeros(0, np.float32), last=True)
    yield from fit_length([rest] if len(rest) else [], resampled_length(taken, from_rate, to_rate) - given)


def resample(samples: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    return join(resample_blocks([samples], from_rate, to_rate))
