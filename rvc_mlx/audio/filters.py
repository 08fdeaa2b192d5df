"""RVC's rumble filter: a fifth-order Butterworth high-pass at 48 Hz.

It is applied as a convolution with its impulse response. That streams backward as easily as forward,
and spares every command the second that `scipy.signal` takes to import.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

import numpy as np

from rvc_mlx.audio.blocks import BLOCK_SAMPLES, Blocks, rechunk

CUTOFF_HZ = 48
ORDER = 5
RING_SECONDS = 0.35  # By then the response has fallen by 14 orders of magnitude.
EDGE_SAMPLES = 3 * (ORDER + 1)  # How far scipy's `filtfilt`, which RVC uses, extends each end.


@lru_cache(maxsize=4)
def _impulse_response(rate: int) -> np.ndarray:
    taps = 2 * round(RING_SECONDS * rate / 2)
    # The bilinear transform maps the digital frequency f to the analogue tan(pi f / rate).
    s = 1j * np.tan(np.pi * np.fft.rfftfreq(taps)) / np.tan(np.pi * CUTOFF_HZ / rate)
    poles = np.exp(1j * np.pi * (2 * np.arange(ORDER) + ORDER + 1) / (2 * ORDER))
    return np.fft.irfft(np.prod(s[:, None] / (s[:, None] - poles), axis=1), taps)


def _convolve(blocks: Blocks, response: np.ndarray) -> Iterator[np.ndarray]:
    """Causal convolution from rest, in float64; as many samples out as in."""
    size = max(BLOCK_SAMPLES, 1 << (2 * len(response)).bit_length())
    spectrum = np.fft.rfft(response, size)
    ringing = np.zeros(len(response))
    for block in rechunk(blocks, size - len(response)):
        filtered = np.fft.irfft(np.fft.rfft(block.astype(np.float64), size) * spectrum, size)
        filtered[: len(ringing)] += ringing
        ringing = filtered[len(block) :][: len(response)]
        yield filtered[: len(block)]


def high_pass(blocks: Blocks, rate: int) -> Iterator[np.ndarray]:
    """One forward pass from rest, as for training clips."""
    return (block.astype(np.float32) for block in _convolve(blocks, _impulse_response(rate)))


def _extended(blocks: Blocks) -> Iterator[np.ndarray]:
    """Each end continued by its point reflection, less the new first value.

    The filter passes no constant, so taking one away is the same as starting in the steady state.
    """
    stream = (block.astype(np.float64) for block in rechunk(blocks))
    first = next(stream, None)
    if first is None:
        return
    head = np.pad(first, (EDGE_SAMPLES, 0), "reflect", reflect_type="odd")[:EDGE_SAMPLES]
    yield head - head[0]
    last = first[:0]
    for block in chain([first], stream):
        last = np.concatenate([last, block])[-EDGE_SAMPLES - 1 :]
        yield block - head[0]
    yield np.pad(last, (0, EDGE_SAMPLES), "reflect", reflect_type="odd")[-EDGE_SAMPLES:] - head[0]


def _held(blocks: Blocks, samples: int) -> Iterator[np.ndarray]:
    """The stream, then its last value `samples` times."""
    block = np.zeros(0)
    for block in blocks:
        yield block
    yield np.repeat(block[-1:], samples)


def _trimmed(blocks: Blocks, head: int, tail: int) -> Iterator[np.ndarray]:
    held = np.zeros(0)
    for block in blocks:
        held, head = np.concatenate([held, block[head:]]), max(head - len(block), 0)
        if len(held) > tail:
            yield held[:-tail]
            held = held[-tail:]


def high_pass_zero_phase(blocks: Blocks, rate: int) -> Iterator[np.ndarray]:
    """Forward and backward, as for conversion: what `scipy.signal.filtfilt` gives for the whole stream."""
    response = _impulse_response(rate)
    delay = len(response) - 1
    forward = _convolve(_extended(blocks), response)
    backward = _convolve(_held(forward, delay), response[::-1])
    return (block.astype(np.float32) for block in _trimmed(backward, delay + EDGE_SAMPLES, EDGE_SAMPLES))
