"""Which device MLX is running on, in words."""

import mlx.core as mx

from rvc_mlx import backend, events


def on_gpu() -> bool:
    return mx.default_device() == mx.gpu


def describe_device() -> str:
    """Name the device, and warn if it is far slower than it could be."""
    if on_gpu():
        return f"GPU ({mx.device_info()['device_name']})"
    if backend.slow_blas_remedy:
        events.warn(f"MLX has no fast BLAS, so this will be many times slower. {backend.slow_blas_remedy}")
    return f"CPU ({backend.blas})"
