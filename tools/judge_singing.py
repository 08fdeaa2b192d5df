"""How closely converted singing follows an annotated melody, by Praat. It runs where judge.py does.

    python tools/judge_singing.py CONVERTED ANNOTATION [SEMITONES]

ANNOTATION has lines of `seconds,Hz`, with 0 Hz where unvoiced. SEMITONES is the shift that was asked for.
A sung frame in which Praat finds no pitch counts as a miss.
"""

import sys
from pathlib import Path

import numpy as np
from judge import praat_pitch, read


def cents_off(converted: Path, annotation: Path, semitones: float) -> np.ndarray:
    """For each 10 ms frame whose nearest annotation is voiced."""
    seconds, hz = praat_pitch(read(converted))
    noted_seconds, noted_hz = np.loadtxt(annotation, delimiter=",").T
    nearest = np.rint(np.interp(seconds, noted_seconds, np.arange(len(noted_hz)))).astype(int)
    wanted = noted_hz[nearest] * 2 ** (semitones / 12)
    return np.abs(1200 * np.log2(np.maximum(hz[wanted > 0], 1) / wanted[wanted > 0]))


if __name__ == "__main__":
    cents = cents_off(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]) if sys.argv[3:] else 0)
    within = np.mean(cents < 50)
    print(f"{within:.1%} of {len(cents)} sung frames are within 50 cents; median {np.median(cents):.1f}")
