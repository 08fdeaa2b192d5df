"""How the peak memory and the time of `infer` and `preprocess` grow with the length of one recording.

    python tools/measure_length.py --model weights/billy.npz --audio recordings/ --minutes 6 60

The recordings are repeated to each length as one 44.1 kHz FLAC, and each command runs in a fresh process.
Prints JSON, and exits 1 if the longest run takes over 1.3 times the memory of the shortest, or over 1.1
times its time per minute of audio.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RATE = 44100
MAX_MEMORY_RATIO, MAX_TIME_PER_MINUTE_RATIO = 1.3, 1.1


def write_recording(audio: Path, path: Path, minutes: float) -> None:
    from rvc_mlx.audio import AudioReader, find_audio, resample_blocks, write_audio

    def blocks():  # noqa: ANN202
        left = round(minutes * 60 * RATE)
        for file in itertools.cycle(find_audio(audio).audio if audio.is_dir() else [audio]):
            reader = AudioReader(file)
            for block in resample_blocks(reader.blocks(), reader.facts.sample_rate, RATE):
                yield block[:left]
                left -= len(block)
                if left <= 0:
                    return

    write_audio(path, blocks(), RATE)


def measure(arguments: list[str]) -> dict[str, float]:
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "rvc_mlx", *arguments], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"rvc-mlx {' '.join(arguments)} failed.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "seconds": round(time.monotonic() - started, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": round(peak_bytes / 2**20),
    }


def measure_length(options: argparse.Namespace, minutes: float) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder) / "long" / "long.flac"
        write_recording(options.audio, recording, minutes)
        arguments = {
            "infer": [recording, "--model", options.model, "-o", Path(folder) / "out.wav"],
            "preprocess": [recording.parent, "--config", options.config, "--encoder", options.encoder],
        }
        shared = ["--workspace", folder, "--f0", options.f0]
        return {name: measure([name, *map(str, arguments[name]), *shared]) for name in options.commands}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", type=Path, required=True, help="the voice file for infer")
    parser.add_argument("--audio", type=Path, required=True, help="a recording, or a folder of them")
    parser.add_argument("--minutes", type=float, nargs=2, default=[6, 60])
    parser.add_argument(
        "--commands", nargs="+", choices=["infer", "preprocess"], default=["infer", "preprocess"]
    )
    parser.add_argument("--config", default="small.yaml", help="for preprocess")
    parser.add_argument("--encoder", default="auto", help="for preprocess")
    parser.add_argument("--f0", default="auto")
    options = parser.parse_args()
    short, long = (measure_length(options, minutes) for minutes in options.minutes)
    time_limit = MAX_TIME_PER_MINUTE_RATIO * options.minutes[1] / options.minutes[0]
    report, within_limits = {"minutes": options.minutes}, True
    for name in options.commands:
        memory, seconds = (long[name][key] / short[name][key] for key in ("peak_mb", "seconds"))
        ratios = {"memory_ratio": round(memory, 2), "time_ratio": round(seconds, 2)}
        report[name] = {"short": short[name], "long": long[name], **ratios}
        within_limits &= memory <= MAX_MEMORY_RATIO and seconds <= time_limit
    print(json.dumps(report, indent=2))
    return 0 if within_limits else 1


if __name__ == "__main__":
    sys.exit(main())
