"""Stride-1 convolution as matrix products, the quick form on the CPU.

MLX's CPU backend threads only matrix products, and runs a dilated convolution as a scalar loop.
Inside this file, signals are (G, B, T, C) and weights (G, O, k, C), with C and O counted per group.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import mlx.core as mx


def _by_group(x: mx.array, groups: int, padding: tuple[int, int]) -> mx.array:
    """(B, T, G*C) to a padded (G, B, T, C)."""
    x = x.reshape(*x.shape[:2], groups, -1).transpose(2, 0, 1, 3)
    if not any(padding):
        return mx.contiguous(x)
    # mx.pad would fill all of the result with zeros first.
    before, after = (mx.zeros((*x.shape[:2], steps, x.shape[3])) for steps in padding)
    return mx.concatenate([before, x, after], axis=2)


def _prefers_taps(x: mx.array, span: int) -> bool:
    """A product per tap copies no input, but wastes work on the padding and suits no thin signal."""
    return x.shape[3] >= 8 and x.shape[2] >= 32 * span


def _patches(x: mx.array, taps: int, dilation: int) -> mx.array:
    """(G, B*T_out, k*C): the input under each position of the kernel."""
    groups, batch, length, width = x.shape
    shape = (groups, batch, length - dilation * (taps - 1), taps, width)
    view = mx.as_strided(x, shape, (batch * length * width, length * width, width, dilation * width, 1))
    return view.reshape(groups, -1, taps * width)


def _correlate(x: mx.array, weight: mx.array, dilation: int) -> mx.array:
    """Return (B, T_out, G*O)."""
    groups, batch, length, width = x.shape
    _, outputs, taps, _ = weight.shape
    span = dilation * (taps - 1)
    if _prefers_taps(x, span):
        # With the batch laid end to end, each tap reads one contiguous run of rows.
        flat, rows = x.reshape(groups, -1, width), batch * length - span
        # Split, since indexing by a number is a gather, which copies one value at a time.
        parts = mx.split(mx.contiguous(weight.transpose(2, 0, 1, 3)), taps)
        by_tap = [part.squeeze(0).swapaxes(1, 2) for part in parts]
        y = flat[:, :rows] @ by_tap[0]
        for tap in range(1, taps):
            y = mx.addmm(y, flat[:, tap * dilation : tap * dilation + rows], by_tap[tap])
        strides = (length * outputs, outputs, rows * outputs, 1)
        y = mx.as_strided(y, (batch, length - span, groups, outputs), strides)
    else:
        y = _patches(x, taps, dilation) @ weight.reshape(groups, outputs, -1).swapaxes(1, 2)
        y = y.swapaxes(0, 1)
    return y.reshape(batch, length - span, groups * outputs)


def _weight_gradient(x: mx.array, cotangent: mx.array, taps: int, dilation: int) -> mx.array:
    """Return (G, O, k*C) or (G, O, k, C), for a `cotangent` of (B, T_out, G*O)."""
    groups, batch, length, width = x.shape
    span = dilation * (taps - 1)
    if not _prefers_taps(x, span):
        flat = _by_group(cotangent, groups, (0, 0)).flatten(1, 2)
        return flat.swapaxes(1, 2) @ _patches(x, taps, dilation)
    rows = batch * length - span
    flat = _by_group(cotangent, groups, (0, span)).flatten(1, 2)[:, None, :rows]
    shifted = mx.as_strided(
        x, (groups, taps, rows, width), (batch * length * width, dilation * width, width, 1)
    )
    return (flat.swapaxes(2, 3) @ shifted).swapaxes(1, 2)


@cache
def _convolution(dilation: int, padding: tuple[int, int], groups: int) -> Callable[..., Any]:
    @mx.custom_function
    def convolve(x: mx.array, weight: mx.array) -> mx.array:
        return _correlate(_by_group(x, groups, padding), mx.unflatten(weight, 0, (groups, -1)), dilation)

    @convolve.vjp
    def _(primals: tuple[mx.array, mx.array], cotangent: mx.array, _output: mx.array) -> tuple[mx.array, ...]:
        x, weight = primals
        taps = weight.shape[1]
        span = dilation * (taps - 1)
        mirrored = mx.unflatten(weight, 0, (groups, -1))[:, :, ::-1]
        # Reorder whole rows and leave the transposition to BLAS, which does it for free.
        mirrored = mx.contiguous(mirrored.swapaxes(1, 2)).transpose(0, 3, 1, 2)
        padded = _by_group(cotangent, groups, (span - padding[0], span - padding[1]))
        by_weight = _weight_gradient(_by_group(x, groups, padding), cotangent, taps, dilation)
        return _correlate(padded, mirrored, dilation), by_weight.reshape(weight.shape)

    return convolve


def convolve(x: mx.array, weight: mx.array, dilation: int, padding: tuple[int, int], groups: int) -> mx.array:
    """(B, T, C) by (O, k, C/groups). Neither side's padding may exceed the kernel's span."""
    # BLAS has no half precision, and Metal too accumulates in float32.
    y = _convolution(dilation, padding, groups)(x.astype(mx.float32), weight.astype(mx.float32))
    return y.astype(x.dtype)
