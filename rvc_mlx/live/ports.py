"""An open device and its ring buffer. PortAudio's threads run only what is here, which is only NumPy."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rvc_mlx.errors import RvcError
from rvc_mlx.live.devices import Device, Side, portaudio

RING_SECONDS = 5
CALLBACK_SECONDS = 0.01
DEVICE_SECONDS = 0.02  # The device's own buffer has to outlast a callback's wait for Python's lock.


class Ring:
    """Samples from one thread to another, in fixed memory. When it is full, the oldest are lost."""

    def __init__(self, size: int) -> None:
        self._samples = np.zeros(size, np.float32)
        self._lock = threading.Lock()
        self._read = self._written = 0

    def __len__(self) -> int:
        with self._lock:
            return self._written - self._read

    def write(self, samples: np.ndarray) -> int:
        """Returns how many samples were lost to make room."""
        size = len(self._samples)
        with self._lock:
            self._written += len(samples)
            kept = samples[-size:]
            self._samples[np.arange(self._written - len(kept), self._written) % size] = kept
            lost = max(self._written - self._read - size, 0)
            self._read += lost
        return lost

    def read(self, count: int) -> np.ndarray:
        """The oldest `count` samples, or as many as there are."""
        with self._lock:
            start, self._read = self._read, min(self._read + count, self._written)
            return self._samples[np.arange(start, self._read) % len(self._samples)]


class Port:
    def __init__(self, device: Device, side: Side) -> None:
        self.device, self.side, self.rate = device, side, device.sample_rate
        self.ring = Ring(RING_SECONDS * self.rate)
        self.called = threading.Event()
        self.calls = 0
        self.faults = 0
        """Callbacks in which sound was lost or missing."""
        self.lost_samples = 0
        self.finished = False
        self.device_seconds = 0.0
        """The delay that the device states."""

    def __str__(self) -> str:
        return f"The {self.side} device {self.device.name}"

    @property
    def queued_seconds(self) -> float:
        return len(self.ring) / self.rate

    def callback(self, buffer: np.ndarray, frames: int, _times: Any, trouble: Any) -> None:
        """`buffer` is (frames, channels), to be read or to be filled."""
        if self.side == "input":
            lost = self.ring.write(buffer.mean(axis=1))
            self.lost_samples += lost
        else:
            samples = self.ring.read(frames)
            buffer[: len(samples)] = samples[:, None]
            buffer[len(samples) :] = 0
            lost = frames - len(samples)
        self.faults += bool(lost or trouble)
        self.calls += 1
        self.called.set()

    def _finish(self) -> None:
        self.finished = True

    @contextmanager
    def running(self) -> Iterator[None]:
        sounddevice = portaudio()
        kind = sounddevice.InputStream if self.side == "input" else sounddevice.OutputStream
        stream = None
        try:
            try:
                stream = kind(
                    device=self.device.number,
                    samplerate=self.rate,
                    channels=min(self.device.channels(self.side), 2),
                    dtype="float32",
                    blocksize=round(CALLBACK_SECONDS * self.rate),
                    latency=DEVICE_SECONDS,
                    callback=self.callback,
                    finished_callback=self._finish,
                )
                stream.start()
            except sounddevice.PortAudioError as error:
                raise RvcError(
                    f"{self} can't be opened: {error}. Close other programs that use it, or give another "
                    f"--{self.side}-device."
                ) from error
            self.device_seconds = stream.latency
            yield
        finally:
            if stream is not None:
                stream.close(ignore_errors=True)
