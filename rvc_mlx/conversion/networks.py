"""One chunk through a voice's networks. Nothing is kept between chunks, so any way of cutting can use it."""

from dataclasses import dataclass

import numpy as np

from rvc_mlx.analysis import load_encoder
from rvc_mlx.config import ConvertOptions
from rvc_mlx.errors import RvcError
from rvc_mlx.models.synthesizer import Synthesizer
from rvc_mlx.storage import Workspace
from rvc_mlx.voice import Voice, load_network

PROTECT_OFF = 0.5


@dataclass(frozen=True)
class ChunkInput:
    """A stretch of source with its context. The tracks cover at least its T frames."""

    samples: np.ndarray
    """At 16 kHz."""
    f0_hz: np.ndarray
    """(T,), as the voice is to sing it."""
    unvoiced: np.ndarray
    """(T,), true where the source has no pitch."""
    prior_noise: np.ndarray
    source_noise: np.ndarray
    keep: slice
    """The frames whose audio is wanted."""
    phase: float = 0.0
    """Where in its cycle the sine source starts."""
    content: np.ndarray | None = None
    """The features of `samples` at 50 frames a second, where the caller already has them."""


def protect(blended: np.ndarray, content: np.ndarray, unvoiced: np.ndarray, share: float) -> np.ndarray:
    """On unvoiced frames keep only `share` of what retrieval changed. The features are (T, width)."""
    if share >= PROTECT_OFF:
        return blended
    return np.where(unvoiced[:, None], share * blended + (1 - share) * content, blended)


class Networks:
    def __init__(self, voice: Voice, workspace: Workspace) -> None:
        self.voice = voice
        self.encoder = load_encoder(voice.encoder, workspace)
        # Loaded now, so that bad weights are refused at once. It is kept only if float32 is the first used.
        self._unused: Synthesizer | None = load_network(voice)
        self._by_precision: dict[str, Synthesizer] = {}

    def _synthesizer(self, precision: str) -> Synthesizer:
        if precision not in self._by_precision:
            loaded = self._unused if precision == "float32" else None
            self._unused = None  # Before loading, or half precision would take more memory than full.
            self._by_precision[precision] = loaded or load_network(self.voice, precision)
        return self._by_precision[precision]

    def _content(self, chunk: ChunkInput, options: ConvertOptions) -> np.ndarray:
        """(T, width) at 100 frames a second."""
        content = self.encoder(chunk.samples) if chunk.content is None else chunk.content
        if self.voice.retrieval is None or not options.index_rate:
            return content.repeat(2, axis=0)
        blended = self.voice.retrieval.blend(content, options.index_rate).repeat(2, axis=0)
        if not self.voice.model.use_f0:
            return blended
        return protect(blended, content.repeat(2, axis=0), chunk.unvoiced[: len(blended)], options.protect)

    def convert_chunk(self, chunk: ChunkInput, speaker: int, options: ConvertOptions) -> np.ndarray:
        """The audio of the frames `chunk.keep`, at the voice's rate."""
        content = self._content(chunk, options)
        frames = len(content)
        samples = self._synthesizer(options.precision).synthesize(
            content,
            chunk.f0_hz[:frames],
            speaker,
            chunk.prior_noise[:frames],
            chunk.source_noise[: frames * self.voice.audio.hop_samples],
            phase=chunk.phase,
            keep=chunk.keep,
        )
        if not np.isfinite(samples).all():
            remedy = "--precision float32" if options.precision == "float16" else "another checkpoint of it"
            raise RvcError(f"The voice {self.voice.name} gave NaN or infinite audio. Use {remedy}.")
        return samples
