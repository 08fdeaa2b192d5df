"""Noise that depends on the seed and the place in time alone, so it is the same however audio is cut."""

from dataclasses import dataclass

import numpy as np

PAGE_FRAMES = 100
_PRIOR, _SOURCE = 0, 1


@dataclass(frozen=True)
class Noise:
    seed: int
    latent_width: int
    hop_samples: int

    def _draw(self, stream: int, frames: range, width: int) -> np.ndarray:
        first_page = frames.start // PAGE_FRAMES
        pages = [
            # A seed can't be negative, and the pages of context before the start are.
            np.random.default_rng([stream, page % 2**32, self.seed]).standard_normal(
                (PAGE_FRAMES, width), np.float32
            )
            for page in range(first_page, frames.stop // PAGE_FRAMES + 1)
        ]
        return np.concatenate(pages)[frames.start - first_page * PAGE_FRAMES :][: len(frames)]

    def for_frames(self, frames: range) -> tuple[np.ndarray, np.ndarray]:
        """Unit normal noise for the prior (T, latent) and for the source (T*hop,)."""
        return self._draw(_PRIOR, frames, self.latent_width), self._draw(
            _SOURCE, frames, self.hop_samples
        ).ravel()
