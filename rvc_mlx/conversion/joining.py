"""What is done to each block of a stream once it is synthesized: its level, and its join with the last."""

import numpy as np

from rvc_mlx.conversion.pipeline import MAX_PEAK

MIN_RMS = 1e-3
# A window of 40 ms with soft ends, so that the level of a low note does not ripple with its cycles.
LEVEL_WINDOW = np.array([1, 2, 2, 2, 1]) / 8
MARGIN_FRAMES = len(LEVEL_WINDOW) // 2 + 1
GATE_HOLD_FRAMES = 5
WORTH_MOVING = 0.2


def frame_levels(samples: np.ndarray, hop_samples: int) -> np.ndarray:
    """The RMS around each frame, (T*hop,) to (T,)."""
    power = np.square(samples, dtype=np.float64).reshape(-1, hop_samples).mean(axis=1)
    return np.sqrt(np.convolve(np.pad(power, len(LEVEL_WINDOW) // 2, "edge"), LEVEL_WINDOW, "valid"))


def gate(source_levels: np.ndarray, silence_db: float) -> np.ndarray:
    """Per frame, whether the source is above `silence_db` or has just been; the hold spares tails."""
    above = source_levels > 10 ** (silence_db / 20)
    return np.convolve(above, np.ones(GATE_HOLD_FRAMES + 1))[: len(above)] > 0


def set_level(samples: np.ndarray, wanted: np.ndarray, opened: np.ndarray, rms_mix: float) -> np.ndarray:
    """Follow the levels `wanted` (T,) as far as `rms_mix` says, where the gate is `opened`.

    There is no whole recording to turn down, so a peak turns down the frames around it.
    """
    hop_samples = len(samples) // len(wanted)
    gains = opened * (wanted / np.maximum(frame_levels(samples, hop_samples), MIN_RMS)) ** (1 - rms_mix)
    peaks = np.pad(np.abs(samples).reshape(-1, hop_samples).max(axis=1), 1)
    nearby = np.lib.stride_tricks.sliding_window_view(peaks, 3).max(axis=1)
    gains = np.minimum(gains, MAX_PEAK / np.maximum(nearby, MIN_RMS))
    places = (np.arange(len(samples)) + 0.5) / hop_samples - 0.5
    return (samples * np.interp(places, np.arange(len(gains)), gains)).astype(np.float32)


class Sola:
    """Synchronised overlap-add: each block is moved to where it best fits the last, and faded in.

    All lengths are in samples.
    """

    def __init__(self, block: int, overlap: int, search: int) -> None:
        self._block, self._search = block, search
        self._rising = np.sin(np.linspace(0, np.pi / 2, overlap, dtype=np.float32)) ** 2
        self._tail = np.zeros(overlap, np.float32)

    def _best_shift(self, samples: np.ndarray) -> int:
        head, tail = samples[: len(self._tail) + self._search].astype(np.float64), self._tail
        energies = np.convolve(np.square(head), np.ones(len(tail)), "valid")
        likeness = np.correlate(head, tail, "valid") / np.sqrt(energies * float(tail @ tail) + 1e-16)
        # With the sine running on, blocks mostly line up as they are. A whole cycle later is then as
        # good a fit, and would only make the timing wander.
        best = int(likeness.argmax())
        return best if likeness[best] > likeness[0] + WORTH_MOVING else 0

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """At least block + overlap + search samples, to the block."""
        overlap = len(self._tail)
        samples = samples[self._best_shift(samples) :][: self._block + overlap].copy()
        samples[:overlap] = self._tail + self._rising * (samples[:overlap] - self._tail)
        self._tail = samples[self._block :]
        return samples[: self._block]
