"""Synthetic sounds, and files of them in formats that the product itself does not write."""

from types import SimpleNamespace

import av
import numpy as np


def vowel(f0_hz, seconds, rate, level=0.2):
    """A buzz with falling harmonics. `f0_hz` is one number or one per sample."""
    f0_hz = np.broadcast_to(f0_hz, round(seconds * rate))
    phase = 2 * np.pi * np.cumsum(f0_hz) / rate
    wave = sum(np.sin(k * phase) / k * (k * f0_hz < 0.45 * rate) for k in range(1, 9))
    return (level * wave).astype(np.float32)


def hiss(seconds, rate, level=0.05):
    return (level * np.random.default_rng(0).standard_normal(round(seconds * rate))).astype(np.float32)


def rms(samples):
    return float(np.sqrt(np.mean(np.square(samples, dtype=np.float64))))


def encode(
    path,
    channels,
    rate,
    codec,
    container=None,
    *,
    layout="mono",
    video=False,
    options=None,
    tags=None,
    piped=False,
):
    """Write `channels` (C, N) with FFmpeg's own defaults. With None for them there is only a picture."""
    with (
        path.open("wb") as file,
        av.open(
            SimpleNamespace(write=file.write) if piped else file,
            "w",
            container,
            container_options=options or {},
        ) as output,
    ):
        output.metadata.update(tags or {})
        picture = output.add_stream("mpeg4", 10, width=32, height=32) if video else None
        if channels is not None:
            sound = output.add_stream(codec, rate, layout=layout)
            packed = np.atleast_2d(channels).astype(np.float32).T.reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(packed, "flt", layout)
            frame.rate, frame.pts = rate, 0
            output.mux(sound.encode(frame) + sound.encode(None))
        if picture:
            black = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
            output.mux(picture.encode(black) + picture.encode(None))
    return path
