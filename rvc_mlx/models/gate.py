"""WaveNet's gate. On the CPU, MLX's own tanh and sigmoid take 60 times as long as a product."""

from typing import Any

import mlx.core as mx

from rvc_mlx.models import conv

SATURATED = 9.9  # Where the fraction below, and tanh itself in float32, reach 1.


def _rational_tanh(x: mx.array) -> mx.array:
    """Lambert's fraction for tanh(x/2), then the double-angle rule, which damps its error to rounding."""
    half = 0.5 * mx.clip(x, -SATURATED, SATURATED)
    square = half * half
    fourth = square * square
    p = half * ((135135 + 17325 * square) + fourth * (378 + square))
    q = (135135 + 62370 * square) + fourth * (3150 + 28 * square)
    return 2 * p * q / (p * p + q * q)


_tanh: Any = mx.custom_function(_rational_tanh)
_tanh.vjp(lambda _, cotangent, y: cotangent * (1 - y * y))


def gate(signal: mx.array, opening: mx.array) -> mx.array:
    """tanh(signal) · sigmoid(opening)."""
    if conv.uses_builtin_kernels():
        return mx.tanh(signal) * mx.sigmoid(opening)
    passed, opened = _tanh(signal.astype(mx.float32)), _tanh(0.5 * opening.astype(mx.float32))
    return (passed * (0.5 + 0.5 * opened)).astype(signal.dtype)
