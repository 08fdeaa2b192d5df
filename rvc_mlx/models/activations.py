"""What follows a convolution, as one kernel each, even where nothing around it is compiled."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import mlx.core as mx

LEAKY_SLOPE = 0.1


def _leaky(slope: float, x: mx.array, bias: mx.array | None = None) -> mx.array:
    x = x if bias is None else x + bias
    return mx.maximum(x, slope * x)


@cache
def _leaky_relu(slope: float) -> Callable[..., Any]:
    activate: Any = mx.custom_function(mx.compile(partial(_leaky, slope), shapeless=True))

    @activate.vjp
    def _(primals: Any, cotangent: mx.array, y: mx.array) -> Any:
        # The output has the input's sign, and the next layer keeps it in memory anyway. There is no
        # branch, as on the CPU `where` on mixed signs is 8 times slower.
        back = cotangent * (slope + (1 - slope) * (y > 0).astype(y.dtype))
        return back if isinstance(primals, mx.array) else (back, back.sum(axis=(0, 1)))

    return activate


def leaky_relu(x: mx.array, slope: float = LEAKY_SLOPE) -> mx.array:
    return _leaky_relu(slope)(x)


def biased_leaky_relu(x: mx.array, bias: mx.array) -> mx.array:
    """Of (B, T, C) plus (C,)."""
    return _leaky_relu(LEAKY_SLOPE)(x, bias)


@partial(mx.compile, shapeless=True)
def biased_sum(x: mx.array, bias: mx.array, residual: mx.array) -> mx.array:
    return x + bias + residual
