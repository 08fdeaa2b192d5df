"""Plain attention for inference, in memory that grows with the length and not with its square."""

import math

import mlx.core as mx
import numpy as np

from rvc_mlx.models import conv

BLOCK_SCORES = 1 << 19  # 2 MB, which stays in the processor's cache between passes.
MOST_SAFE_SUM = 1e25  # Well inside float32, whatever the values.


def _weights(query: np.ndarray, key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The softmax's numerators (Q, K) and their sums (Q, 1). The scores are powers of 2."""
    scores, ones = query @ key.T, np.ones((len(key), 1), np.float32)
    sums = np.exp2(scores, out=scores) @ ones
    if sums.max() > MOST_SAFE_SUM:  # None can vanish: centred keys give each row a score of 0 or more.
        # Only then is it worth two more passes to take each row's largest score away.
        scores = query @ key.T
        sums = np.exp2(scores - scores.max(axis=1, keepdims=True), out=scores) @ ones
    return scores, sums


def _attend_in_numpy(scale: float, query: np.ndarray, key: np.ndarray, value: np.ndarray) -> np.ndarray:
    """One head, each (T, D)."""
    # What all keys share changes no weight, but would put the scores where the exponential is slow.
    query, key = query * np.float32(scale / math.log(2)), key - key.mean(axis=0)
    value = np.ascontiguousarray(value)
    heard, rows = np.empty_like(query), max(BLOCK_SCORES // len(key), 1)
    for first in range(0, len(query), rows):
        weights, sums = _weights(query[first : first + rows], key)
        heard[first : first + rows] = weights @ value / sums
    return heard


def attend(query: mx.array, key: mx.array, value: mx.array, first_key: int | None = None) -> mx.array:
    """Each is (heads, T, D), as is the result. It has no gradient on the CPU.

    A stream has more keys than queries, and those before `first_key` are empty places. It keeps its
    mask once that is 0, or Metal would build another kernel while the sound is running.
    """
    scale = query.shape[2] ** -0.5
    if conv.uses_builtin_kernels():
        mask = None if first_key is None else mx.arange(key.shape[1]) >= mx.array(first_key)
        return mx.fast.scaled_dot_product_attention(
            query[None], key[None], value[None], scale=scale, mask=mask
        )[0]
    # The CPU has no fused kernel: MLX would hold every score, and take their exponentials one at a time.
    parts = [query, key[:, first_key:], value[:, first_key:]]
    mx.eval(parts)
    with np.errstate(all="ignore"):  # Callers check the result, and say which file is at fault.
        heads = [_attend_in_numpy(scale, *head) for head in zip(*map(np.asarray, parts), strict=True)]
    return mx.array(np.stack(heads, axis=1)).swapaxes(0, 1)  # Frame by frame, as the next layer reads it.
