"""Measure live conversion with a real voice, and print JSON.

    python tools/measure_live.py impulse --model M --block-ms 40
    python tools/measure_live.py joins --model M --block-ms 40
    python tools/measure_live.py memory --model M --audio DIR --minutes 10
    python tools/measure_live.py clips --model M --audio DIR --output DIR    # for tools/judge.py

Without --block-ms the stream picks its own block. Speech is converted with --pitch auto.
"""

import argparse
import itertools
import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rvc_mlx import Audio, Converter, ConvertOptions, Voice
from rvc_mlx.audio import find_audio, resample
from rvc_mlx.audio.blocks import join
from rvc_mlx.conversion.stream import Stream

RATE = 48000
NOTE_HZ, NOTE_BLOCKS = 173, 40
JOIN_SECONDS = 0.01

Start = Callable[..., Stream]
Figures = dict[str, Any]


def through(stream: Stream, samples: np.ndarray) -> np.ndarray:
    return join([stream.process(samples), stream.flush()])


def impulse(start: Start, _: argparse.Namespace) -> Figures:
    """How late the centre of a click's energy comes out, for clicks at several places in a block."""
    stream, delays = start(), []
    for place in range(RATE // 10, RATE // 10 + stream.block_ms * RATE // 1000, stream.block_ms * 13):
        click = np.zeros(place + RATE // 10, np.float32)
        click[place] = 0.9
        heard = through(stream, click)
        delays.append(round(1000 * (np.average(np.arange(len(heard)), weights=heard**2) - place) / RATE, 1))
    return {"latency_ms": stream.latency_ms, "measured_ms": delays}


def joins(start: Start, _: argparse.Namespace) -> Figures:
    """A click is a peak of the second difference. Compare the peaks around joins with those midway."""
    stream = start(sample_rate="voice")
    rate, settle = stream.output_rate, 1000 // stream.block_ms + 1
    cycles = NOTE_HZ * np.arange((settle + NOTE_BLOCKS + 2) * stream.block_ms * RATE // 1000) / RATE
    note = sum(0.1 * np.sin(2 * np.pi * k * cycles) / k for k in range(1, 20))
    heard = through(stream, note)[round(stream.latency_ms * rate / 1000) :]
    roughness, block, half = (
        np.abs(np.diff(heard, 2)),
        stream.block_ms * rate // 1000,
        round(JOIN_SECONDS * rate),
    )
    first = settle * block + -stream.lookahead_ms * rate // 1000 % block
    figures: Figures = {"block_ms": stream.block_ms}
    for name, offset in (("at_joins", 0), ("midway", block // 2)):
        places = first + offset + block * np.arange(NOTE_BLOCKS)
        peaks = [float(roughness[place - half : place + half].max()) for place in places]
        figures[name] = {"mean": round(np.mean(peaks), 5), "most": round(max(peaks), 5)}
    return figures


def _resident_mb() -> int:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) // 1024


def memory(start: Start, options: argparse.Namespace) -> Figures:
    """Resident memory after each minute of one stream."""
    stream, readings, samples = start(pitch="auto"), [], 0
    for path in itertools.cycle(find_audio(options.audio).audio):
        clip = Audio.load(path)
        samples += len(stream.process(resample(clip.samples, clip.sample_rate, RATE)))
        if samples // (60 * RATE) > len(readings):
            readings.append(_resident_mb())
        if len(readings) >= options.minutes:
            break
    return {"block_ms": stream.block_ms, "resident_mb": readings}


def clips(start: Start, options: argparse.Namespace) -> Figures:
    """Each recording through a new stream, as `rvc-mlx live --input` sends it."""
    computing = seconds = 0.0
    for path in find_audio(options.audio).audio:
        clip = Audio.load(path)
        stream = start(clip.sample_rate, pitch="auto")
        options.block_ms, options.lookahead_ms = stream.block_ms, stream.lookahead_ms
        started = time.perf_counter()
        heard = through(stream, clip.samples)
        computing += time.perf_counter() - started
        seconds += stream.blocks * stream.block_ms / 1000
        Audio(heard, stream.output_rate).save(options.output / f"{path.stem}.live.wav")
    timing = {"block_ms": options.block_ms, "lookahead_ms": options.lookahead_ms}
    return timing | {"realtime_factor": round(computing / seconds, 3)}


def main() -> None:
    measures = {measure.__name__: measure for measure in (impulse, joins, memory, clips)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--f0", default="swiftf0")
    parser.add_argument("--block-ms", type=float)
    parser.add_argument("--lookahead-ms", type=float)
    parser.add_argument("--audio", type=Path, help="a folder of recordings")
    parser.add_argument("--output", type=Path)
    parser.add_argument("--minutes", type=int, default=10)
    options = parser.parse_args()
    for name in {"memory": ["audio"], "clips": ["audio", "output"]}.get(options.measure, []):
        if getattr(options, name) is None:
            parser.error(f"{options.measure} needs --{name}")
    converter = Converter(Voice.load(options.model))

    def start(rate: int = RATE, **settings: Any) -> Stream:
        cutting = {"block_ms": options.block_ms, "lookahead_ms": options.lookahead_ms}
        return converter.stream(ConvertOptions(f0=options.f0, **settings), sample_rate=rate, **cutting)

    print(json.dumps(measures[options.measure](start, options)))


if __name__ == "__main__":
    main()
