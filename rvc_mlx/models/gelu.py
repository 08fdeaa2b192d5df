"""The exact GELU. On the CPU, MLX's own erf would take longer than all of an encoder's matrix products."""

import mlx.core as mx
from mlx import nn

from rvc_mlx.models import conv

SIZE_MULTIPLE = 1 << 16  # Each size is traced once and kept for ever, so there must be few.

# erf(z) is z·P(z²)/Q(z²) to float32's precision on [-4, 4], and ±1 beyond. Highest power first.
_ERF_P = (
    -2.72614225801306e-10, 2.77068142495902e-08, -2.10102402082508e-06, -5.69250639462346e-05,
    -7.34990630326855e-04, -2.95459980854025e-03, -1.60960333262415e-02,
)  # fmt: skip
_ERF_Q = (
    -1.45660718464996e-05, -2.13374055278905e-04, -1.68282697438203e-03, -7.37332916720468e-03,
    -1.42647390514189e-02,
)  # fmt: skip


@mx.compile  # Not shapeless: that form is cut into six kernels, and takes five times as long.
def _rational_gelu(x: mx.array) -> mx.array:
    """Without branches, so that g++ vectorises it, and as a shallow tree, so that MLX fuses it."""
    limit = 4 * 2**0.5
    z = (mx.abs(x + limit) - mx.abs(x - limit)) * 0.125**0.5  # x/√2, clipped to ±4.
    z2 = z * z
    z4 = z2 * z2
    z8 = z4 * z4
    (p12, p10, p8, p6, p4, p2, p0), (q8, q6, q4, q2, q0) = _ERF_P, _ERF_Q
    p = (p0 + p2 * z2) + z4 * (p4 + p6 * z2) + z8 * (p8 + p10 * z2 + p12 * z4)
    q = (q0 + q2 * z2) + z4 * (q4 + q6 * z2) + q8 * z8
    return 0.5 * x * (1 + z * p / q)


def gelu(x: mx.array) -> mx.array:
    if conv.uses_builtin_kernels():
        return nn.gelu(x)
    padded = mx.concatenate([x.flatten(), mx.zeros(-x.size % SIZE_MULTIPLE)])
    return _rational_gelu(padded)[: x.size].reshape(x.shape)
