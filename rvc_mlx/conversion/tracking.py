"""The source's pitch: tracked a window at a time, and checked where trackers are known to fail."""

from collections.abc import Callable

import numpy as np

from rvc_mlx import events
from rvc_mlx.conversion.melody import describe_stretches, semitones
from rvc_mlx.conversion.source import ANALYSIS_RATE, FRAME_SAMPLES, Source

WINDOW_FRAMES = 3000
CONTEXT_FRAMES = 100
DECIMALS = 2  # As many as the CSV file has, so an unedited one gives the same conversion.

HIGH_NOTES_HZ = (900, 2200)
SPECTRUM_SAMPLES = 512
AUDIBLE_RMS = 0.003


def _high_notes(samples: np.ndarray) -> np.ndarray:
    """Per frame, the frequency of a strong steady tone in `HIGH_NOTES_HZ` with nothing below it, else 0."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, SPECTRUM_SAMPLES)[::FRAME_SAMPLES]
    power = np.abs(np.fft.rfft(frames * np.hanning(SPECTRUM_SAMPLES).astype(np.float32))) ** 2
    rows = np.arange(len(power))[:, None]
    lowest = np.argmax(power >= 0.003 * power.max(axis=1, keepdims=True), axis=1)
    around = np.minimum(lowest[:, None] + np.arange(6), power.shape[1] - 1)
    peak = around[rows[:, 0], power[rows, around].argmax(axis=1)]
    tonal = power[rows, around].sum(axis=1) > 0.2 * power.sum(axis=1)
    hz = peak * ANALYSIS_RATE / SPECTRUM_SAMPLES
    audible = frames.std(axis=1) > AUDIBLE_RMS
    return np.where(tonal & audible & (hz >= HIGH_NOTES_HZ[0]) & (hz <= HIGH_NOTES_HZ[1]), hz, 0)


def _missed_high_notes(source: Source, f0_hz: np.ndarray, start: int) -> np.ndarray:
    first, last = start * FRAME_SAMPLES, (start + len(f0_hz) - 1) * FRAME_SAMPLES
    tones = _high_notes(source.signal.read(first - SPECTRUM_SAMPLES // 2, last + SPECTRUM_SAMPLES // 2))
    return (tones > 0) & (np.abs(semitones(np.maximum(f0_hz, 1)) - semitones(np.maximum(tones, 1))) > 1)


def track_pitch(
    source: Source, tracker: Callable[[np.ndarray], np.ndarray], sounding: np.ndarray
) -> np.ndarray:
    """Hz per frame of the source, 0 where it is unvoiced or not `sounding`."""
    f0_hz = np.zeros(source.frames)
    missed = np.zeros(source.frames, bool)
    context = CONTEXT_FRAMES * FRAME_SAMPLES
    for start in range(0, source.frames, WINDOW_FRAMES):
        window = slice(start, min(start + WINDOW_FRAMES, source.frames))
        last_sample = min(window.stop * FRAME_SAMPLES, len(source.signal))
        tracked = tracker(source.signal.read(start * FRAME_SAMPLES - context, last_sample + context))
        f0_hz[window] = tracked[CONTEXT_FRAMES:][: window.stop - start]
        missed[window] = _missed_high_notes(source, f0_hz[window], start)
        if source.frames > WINDOW_FRAMES:
            events.progress("Tracking pitch, seconds", min(window.stop / 100, source.seconds), source.seconds)
    if places := describe_stretches(missed):
        events.warn(
            f"{source.name} seems to hold notes too high for the pitch tracker at {places}. Try another "
            "--f0, or correct the curve that `rvc-mlx pitch` writes and give it to --f0-file."
        )
    return np.where(sounding, f0_hz, 0).round(DECIMALS)
