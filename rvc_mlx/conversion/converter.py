"""Conversion for library users."""

import os

from rvc_mlx.audio import Audio
from rvc_mlx.audio.blocks import join
from rvc_mlx.config import ConvertOptions
from rvc_mlx.config.live import StreamOptions
from rvc_mlx.conversion.pipeline import Pipeline, check_options
from rvc_mlx.conversion.source import open_source
from rvc_mlx.conversion.stream import Stream, check_stream_options, open_stream
from rvc_mlx.errors import RvcError
from rvc_mlx.storage import Workspace
from rvc_mlx.voice import Voice


class Converter:
    """Converts audio to one voice, loading its networks once. Use it from one thread.

    Pretrained files are looked for in `workspace`'s weights/base/ before they are downloaded.
    """

    def __init__(self, voice: Voice, *, workspace: str | os.PathLike[str] = ".") -> None:
        if not isinstance(voice, Voice):
            raise RvcError(f"Converter takes a Voice, not {type(voice).__name__}. Use Voice.load(path).")
        self._pipeline = Pipeline(voice, Workspace.at(workspace))

    def convert(self, audio: Audio, options: ConvertOptions | None = None) -> Audio:
        """The same words, melody and timing in the voice, lasting exactly as long as `audio`."""
        if not isinstance(audio, Audio):
            raise RvcError(f"convert takes an Audio, not {type(audio).__name__}. Use Audio.load(path).")
        if not len(audio.samples):
            raise RvcError("The audio has no samples. Give audio that is not empty.")
        options = options or ConvertOptions()
        check_options(self._pipeline.voice, options)
        with open_source("The audio", lambda: [audio.samples], audio.sample_rate) as source:
            rate = self._pipeline.output_rate(source, options)
            with self._pipeline.convert(source, options, rate) as converted:
                return Audio(join(converted.blocks), rate)

    def stream(
        self,
        options: ConvertOptions | None = None,
        *,
        sample_rate: int,
        block_ms: float | None = None,
        lookahead_ms: float | None = None,
    ) -> Stream:
        """Convert sound at `sample_rate` as it arrives. The stream is warmed up, which takes some seconds.

        Without `block_ms`, it times itself and takes the shortest block that this machine sustains.
        """
        options = options or ConvertOptions()
        cutting = StreamOptions(block_ms=block_ms, lookahead_ms=lookahead_ms)
        check_stream_options(self._pipeline.voice, options)
        return open_stream(self._pipeline, options, cutting, sample_rate)
