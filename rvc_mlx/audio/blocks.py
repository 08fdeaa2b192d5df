"""Streams of sample blocks, the form in which every stage passes sound on."""

from collections.abc import Iterable, Iterator

import numpy as np

BLOCK_SAMPLES = 1 << 16

Blocks = Iterable[np.ndarray]


def rechunk(blocks: Blocks, size: int = BLOCK_SAMPLES) -> Iterator[np.ndarray]:
    """The same samples in blocks of `size` along the first axis; only the last may be shorter."""
    held: list[np.ndarray] = []
    count = 0
    for block in blocks:
        held.append(block)
        count += len(block)
        if count >= size:
            joined = np.concatenate(held) if len(held) > 1 else block
            count %= size
            whole = len(joined) - count
            yield from (joined[start : start + size] for start in range(0, whole, size))
            held = [joined[whole:]]
    if count:
        yield np.concatenate(held)


def join(blocks: Blocks) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.float32), *blocks])
