"""Where to cut a recording: at its silences, then into overlapping clips. The positions are RVC's."""

from collections.abc import Iterator

import numpy as np

from rvc_mlx.audio.blocks import Blocks, rechunk

SILENCE_DB = -42
SILENCE = 10 ** (SILENCE_DB / 20)
HOP_SECONDS = 0.015
MIN_PIECE_HOPS, MIN_GAP_HOPS, KEPT_SILENCE_HOPS = 100, 27, 33
CLIP_SECONDS, OVERLAP_SECONDS = 3.7, 0.3

Span = tuple[int, int]


def level_hop(rate: int) -> int:
    return round(HOP_SECONDS * rate)


def levels(blocks: Blocks, hop_samples: int) -> np.ndarray:
    """RMS of the four hops around each multiple of the hop, (N // hop + 1,); zeros lie beyond the ends."""
    energies, samples = [np.zeros(2)], 0
    for block in rechunk(blocks, 256 * hop_samples):
        samples += len(block)
        hops = np.pad(block, (0, -len(block) % hop_samples)).reshape(-1, hop_samples)
        energies.append(np.square(hops, dtype=np.float64).sum(axis=1))
    sums = np.convolve(np.concatenate([*energies, np.zeros(2)]), np.ones(4), "valid")
    return np.sqrt(sums[: samples // hop_samples + 1] / (4 * hop_samples))


def _removed(level: np.ndarray) -> Iterator[Span]:
    """The runs of frames to take out, in order. An empty run still splits."""

    def quietest(first: int, last: int) -> int:
        return first + int(level[first : last + 1].argmin())

    edges = np.flatnonzero(np.diff(level < SILENCE, prepend=False, append=False))
    piece_start = 0
    for start, stop in edges.reshape(-1, 2).tolist():
        is_gap, is_long = stop - start >= MIN_GAP_HOPS, stop - start > KEPT_SILENCE_HOPS
        if stop == len(level):
            if is_gap:
                yield quietest(start, start + KEPT_SILENCE_HOPS), stop
        elif (start == 0 and is_long) or (is_gap and stop - piece_start >= MIN_PIECE_HOPS):
            left = quietest(start, min(start + KEPT_SILENCE_HOPS, stop))
            piece_start = quietest(max(stop - KEPT_SILENCE_HOPS, start), stop)
            yield left if start else 0, piece_start


def pieces(level: np.ndarray, hop_samples: int, samples: int) -> list[Span]:
    """The sample ranges that lie between the silences."""
    frames = [0, *(frame for run in _removed(level) for frame in run), len(level)]
    bounds = [min(frame * hop_samples, samples) for frame in frames]
    return [(start, stop) for start, stop in zip(bounds[::2], bounds[1::2], strict=True) if start < stop]


def clips(piece: Span, rate: int) -> Iterator[Span]:
    """The last clip takes all that is left, and so may be up to one overlap longer than the others."""
    first, stop = piece
    start, count = first, 0
    while stop - start > (CLIP_SECONDS + OVERLAP_SECONDS) * rate:
        yield start, start + int(CLIP_SECONDS * rate)
        count += 1
        start = first + int(rate * (CLIP_SECONDS - OVERLAP_SECONDS) * count)
    yield start, stop


def even_level(clip: np.ndarray) -> np.ndarray:
    """Three parts of the clip scaled to a peak of 0.9, and one part of it as it was."""
    return 0.675 * clip / np.abs(clip).max() + 0.25 * clip
