"""Scores for pitch trackers, against annotated singing and against a sweep."""

import numpy as np

from rvc_mlx.audio import Audio, resample
from tests.support.sounds import vowel

RATE = 16000


def at_16k(path):
    audio = Audio.load(path)
    return resample(audio.samples, audio.sample_rate, RATE)


def annotated_singing(shared):
    """vocadito_1, and the annotation nearest to each 10 ms frame."""
    samples = at_16k(shared / "audio/singing/vocadito_1.flac")
    seconds, hz = np.loadtxt(shared / "audio/singing/vocadito_1_f0.csv", delimiter=",").T
    nearest = np.interp(np.arange(len(samples) // 160 + 1) / 100, seconds, np.arange(len(hz)))
    return samples, hz[np.rint(nearest).astype(int)]


def sweep(seconds=10):
    """Harmonics gliding from 50 to 1600 Hz, and the pitch of each frame."""
    f0_hz = np.geomspace(50, 1600, seconds * RATE)
    return vowel(f0_hz, seconds, RATE), np.append(f0_hz[::160], 1600)


def score(f0_hz, true_hz):
    """The share of voiced frames within 50 cents, their median error, and the share voiced rightly."""
    voiced = true_hz > 0
    cents = np.abs(1200 * np.log2(np.maximum(f0_hz[voiced], 1) / true_hz[voiced]))
    return np.mean(cents < 50), np.median(cents), np.mean((f0_hz > 0) == voiced)
