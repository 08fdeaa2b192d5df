"""From a pitch network's salience, one value per 20-cent bin, to hertz."""

import numpy as np

BINS = 360
NEIGHBOURS = 4


def salience_to_hz(
    salience: np.ndarray, cents: np.ndarray, *, threshold: float, repeat_edges: bool
) -> np.ndarray:
    """(T, bins) to (T,): the weighted mean around each peak, or 0 where the peak is at most `threshold`.

    Neighbours beyond the first or last bin are left out, or with `repeat_edges` count as that bin again.
    """
    wanted = salience.argmax(axis=1)[:, None] + np.arange(-NEIGHBOURS, NEIGHBOURS + 1)
    near = wanted.clip(0, len(cents) - 1)
    weights = np.take_along_axis(salience, near, axis=1).astype(np.float64) * (
        repeat_edges | (near == wanted)
    )
    mean_cents = (weights * cents[near]).sum(axis=1) / np.maximum(weights.sum(axis=1), threshold)
    return np.where(salience.max(axis=1) <= threshold, 0, 10 * 2 ** (mean_cents / 1200)).astype(np.float32)
