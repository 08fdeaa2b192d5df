"""Recognise copies of a recording, also at another level, rate or format."""

from collections.abc import Iterable

import numpy as np

from rvc_mlx.dataset.record import Source

OUTLINE_POINTS = 16
SAME_LENGTH_SECONDS = 0.08  # Lossy codecs add up to about this much.
SAME_OUTLINE_PERCENT = 8


def outline(*curves: np.ndarray) -> tuple[int, ...]:
    """Each curve of powers as 16 amplitudes, in percent of the largest."""
    points: list[int] = []
    for power in curves:
        running = np.concatenate([[0], np.cumsum(power)])
        edges = np.linspace(0, len(power), OUTLINE_POINTS + 1)
        amplitude = np.sqrt(np.diff(np.interp(edges, np.arange(len(running)), running)).clip(1e-30))
        points += np.rint(100 * amplitude / amplitude.max()).astype(int).tolist()
    return tuple(points)


def find_duplicates(sources: Iterable[Source]) -> dict[str, str]:
    """The path of each copy, with that of the first recording like it."""
    measured = [
        (source, source.quality.outline) for source in sources if source.quality and not source.skipped
    ]
    seconds = np.array([source.seconds for source, _ in measured])
    outlines = np.array([points for _, points in measured])
    originals: dict[str, str] = {}
    for index, (source, points) in enumerate(measured):
        earlier = np.flatnonzero(np.abs(seconds[:index] - source.seconds) <= SAME_LENGTH_SECONDS)
        alike = earlier[np.abs(outlines[earlier] - points).max(axis=1) <= SAME_OUTLINE_PERCENT]
        if len(alike):
            first = measured[alike[0]][0].path
            originals[source.path] = originals.get(first, first)
    return originals
