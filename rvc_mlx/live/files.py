"""A file through a stream, as fast as it will go."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rvc_mlx import events
from rvc_mlx.audio import AudioReader, write_audio
from rvc_mlx.audio.blocks import rechunk
from rvc_mlx.conversion.stream import Stream


def stream_file(stream: Stream, reader: AudioReader, output: Path) -> tuple[float, float]:
    """Write what a listener would hear, so the result starts `latency_ms` late and is longer by as much.

    Returns the input's seconds, and the time spent in the stream over the time that passed through it.
    """
    samples, compute_seconds = 0, 0.0

    def converted() -> Iterator[np.ndarray]:
        nonlocal samples, compute_seconds
        for block in rechunk(reader.blocks(), stream.sample_rate):
            started = time.perf_counter()
            result = stream.process(block)
            compute_seconds += time.perf_counter() - started
            samples += len(block)
            events.progress("Converting, seconds", samples / stream.sample_rate, None)
            yield result
        started = time.perf_counter()
        result = stream.flush()
        compute_seconds += time.perf_counter() - started
        yield result

    write_audio(output, converted(), stream.output_rate)
    if damage := reader.facts.damage():
        events.warn(f"{reader.path}: {damage}.")
    return samples / stream.sample_rate, compute_seconds / (stream.blocks * stream.block_ms / 1000)
