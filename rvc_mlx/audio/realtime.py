"""Signal tools for sound that is still arriving: each holds back only a short, known stretch."""

import math

import numpy as np

from rvc_mlx.audio.filters import CUTOFF_HZ, ORDER

ZERO_CROSSINGS = 32
PASSBAND = 0.94
KAISER_BETA = 8
MAX_PHASES = 4096
OUTPUTS_AT_ONCE = 4096


class Queue:
    """Samples, first in and first out. It starts with `silence` zeros, which delay all the rest."""

    def __init__(self, silence: int = 0) -> None:
        self.samples = np.zeros(silence, np.float32)

    def __len__(self) -> int:
        return len(self.samples)

    def put(self, samples: np.ndarray) -> None:
        self.samples = np.concatenate([self.samples, samples], dtype=np.float32)

    def take(self, count: int) -> np.ndarray:
        assert count <= len(self.samples)
        taken, self.samples = self.samples[:count], self.samples[count:]
        return taken


class Resampler:
    """A windowed sinc. Sample n of its output is at time n / to_rate, and is due `lag_seconds` later.

    soxr's stream works in bursts and holds back up to 60 ms, where this holds back 2 ms of speech.
    """

    def __init__(self, from_rate: int, to_rate: int) -> None:
        common = math.gcd(from_rate, to_rate)
        self._step, self._per = from_rate // common, to_rate // common
        band = min(to_rate / from_rate, 1)
        self._reach = 0 if from_rate == to_rate else math.ceil(ZERO_CROSSINGS / band)
        self.lag_seconds = self._reach / from_rate
        self._phases = min(self._per, MAX_PHASES)
        offsets = np.arange(-self._reach, self._reach + 1) - np.arange(self._phases)[:, None] / self._phases
        window = np.i0(KAISER_BETA * np.sqrt(1 - np.square(offsets / (self._reach + 1))))
        kernels = np.sinc(offsets * band * PASSBAND) * window
        self._kernels = (kernels / kernels.sum(axis=1, keepdims=True)).astype(np.float32)
        self._held = Queue(self._reach)
        self._place = 0  # Of the next output among the held samples, in 1/_per of a sample.

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        self._held.put(samples)
        taps = 2 * self._reach + 1
        places = np.arange(self._place, (len(self._held) - taps + 1) * self._per, self._step)
        resampled = np.empty(len(places), np.float32)
        for start in range(0, len(places), OUTPUTS_AT_ONCE):
            part = slice(start, start + OUTPUTS_AT_ONCE)
            whole, fraction = np.divmod(places[part], self._per)
            windows = np.lib.stride_tricks.sliding_window_view(self._held.samples, taps)[whole]
            resampled[part] = np.einsum(
                "nt,nt->n", windows, self._kernels[fraction * self._phases // self._per]
            )
        spent, self._place = divmod(self._place + len(places) * self._step, self._per)
        self._held.take(spent)
        return resampled


class RumbleFilter:
    """`filters.high_pass` as a recursion, which answers at once."""

    def __init__(self, rate: int) -> None:
        from scipy import signal

        self._filter = signal.sosfilt
        self._sections = signal.butter(ORDER, CUTOFF_HZ, "highpass", fs=rate, output="sos")
        self._state = np.zeros((len(self._sections), 2))

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        if not len(samples):
            return samples
        filtered, self._state = self._filter(self._sections, samples, zi=self._state)
        self._state[np.abs(self._state) < 1e-30] = 0  # In silence it would decay into slow denormal numbers.
        return filtered.astype(np.float32)
