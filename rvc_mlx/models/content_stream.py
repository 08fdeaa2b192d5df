"""The content encoder on a signal that has not ended.

Its features need seconds of context, which is too much to compute again for every block. So each sample
passes the front end once, and only the newest frames pass the transformer again as more sound arrives.
Older frames are settled: they live on as the keys and values that newer ones attend to.
"""

import mlx.core as mx
import numpy as np

from rvc_mlx.models.attention import attend
from rvc_mlx.models.content_encoder import (
    HOP_SAMPLES,
    KERNELS,
    WINDOW_SAMPLES,
    ContentEncoder,
    input_moments,
)

OVERHANG_SAMPLES = WINDOW_SAMPLES - HOP_SAMPLES
MEMORY_FRAMES = 250
LEVEL_FRAMES = 500
PAUSE_RATIO, ONSET_RATIO, ONSET_FRAMES = 0.1, 8, 15
HEADROOM = 0.7
QUIETEST_RMS = 0.01


class _RunningMoments:
    """`input_moments` of all the sound so far, fading over `LEVEL_FRAMES`.

    They err toward loud. wav2vec2 hardly minds a quarter of the level that it expects, but at twice the
    level its features are noise. So pauses count for little, and a far louder sound starts the count anew.
    """

    def __init__(self) -> None:
        self.centre = np.zeros(KERNELS[0])
        self._products = np.zeros((KERNELS[0], KERNELS[0]))
        self._frames = 0.0

    def add(self, samples: np.ndarray, frames: int) -> None:
        centre, covariance = input_moments(samples)
        ratio = covariance[0, 0] / max(self.covariance[0, 0], 1e-20)
        weight = frames * min(ratio / PAUSE_RATIO, 1)
        self._frames = min(self._frames, ONSET_FRAMES if ratio > ONSET_RATIO else LEVEL_FRAMES) + weight
        share = weight / max(self._frames, 1e-20)
        self.centre += share * (centre - self.centre)
        self._products += share * (covariance + np.outer(centre, centre) - self._products)

    @property
    def covariance(self) -> np.ndarray:
        return self._products - np.outer(self.centre, self.centre)


class ContentStream:
    """Each call takes `new_frames` more, and revises the `open_frames` before them. No shape ever changes."""

    def __init__(
        self, network: ContentEncoder, *, unit_variance: bool, new_frames: int, open_frames: int
    ) -> None:
        self._network, self._unit_variance = network, unit_variance
        self._new, self._span = new_frames, new_frames + open_frames
        self._moments = _RunningMoments()
        width, taps, _ = network.position.weight.shape
        self._reach = taps // 2
        self._widened = mx.zeros((self._reach + self._span, width))
        blank = mx.zeros((MEMORY_FRAMES, width))
        self._memories = [
            [mx.zeros(part.shape) for part in layer.project(blank)[1:]] for layer in network.layers
        ]
        self._frames_heard = 0

    def _front_end(self, samples: np.ndarray) -> mx.array:
        self._moments.add(samples, self._new)
        covariance = self._moments.covariance
        level = np.sqrt(max(covariance[0, 0], 0) + 1e-10)
        # The first layer brings any sound up to the level of speech. Before the first word, and in a long
        # pause, that would be the noise of the room.
        gain = 1 / level if self._unit_variance else 1
        samples = samples * np.float32(gain * HEADROOM * min(level / QUIETEST_RMS, 1))
        front_end = self._network.front_end
        first_layer = front_end.first_layer(self._moments.centre * gain, covariance * gain**2)
        return self._network.widen(self._network.front_norm(front_end.convolve(samples, *first_layer)))

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """`new_frames` hops and `OVERHANG_SAMPLES` at 16 kHz to (open_frames + new_frames, width)."""
        network, new = self._network, self._new
        self._frames_heard += new
        self._widened = mx.concatenate([self._widened[new:], self._front_end(samples)])
        # A mirror image stands in for what is still to come, as zeros would say that the speech has ended.
        mirror = self._widened[mx.arange(-1, -self._reach - 1, -1)]
        x = self._widened[self._reach :] + network.position.within(mx.concatenate([self._widened, mirror]))
        x = network.position_norm(x)
        first_key = max(MEMORY_FRAMES + self._span - self._frames_heard, 0)
        for number, layer in enumerate(network.layers):
            query, *fresh = layer.project(x)
            key, value = (
                mx.concatenate(list(pair), axis=1) for pair in zip(self._memories[number], fresh, strict=True)
            )
            x = layer.finish(x, attend(query, key, value, first_key))
            self._memories[number] = [part[:, new : new + MEMORY_FRAMES] for part in (key, value)]
        x = x if network.projection is None else network.projection(x)
        mx.eval(x, self._widened, self._memories)
        return np.array(x)
