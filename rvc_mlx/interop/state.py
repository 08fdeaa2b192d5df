"""Find and check the state dict in what a torch file holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rvc_mlx.errors import RvcError

Tensors = dict[str, np.ndarray]


def is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and len(value) > 0
        and all(isinstance(key, str) and isinstance(item, np.ndarray) for key, item in value.items())
    )


def find_state_dict(saved: Any) -> Tensors | None:
    """The named tensors, whether they are the whole file or sit under one of the usual keys."""
    inner = [saved.get(key) for key in ("weight", "model", "state_dict")] if isinstance(saved, dict) else []
    return next((value for value in (*inner, saved) if is_state_dict(value)), None)


def state_dict(saved: Any, source: str) -> Tensors:
    if tensors := find_state_dict(saved):
        return tensors
    raise RvcError(f"{source} holds no network weights. Check that it is the file you meant.")


def all_finite(values: np.ndarray) -> bool:
    if values.dtype == np.float16:  # NumPy has no fast path for halves; all-ones exponents are the rest.
        return values.size == 0 or int((values.view(np.uint16) & 0x7FFF).max()) < 0x7C00
    return bool(np.isfinite(values).all())


def check_finite(tensors: Mapping[str, np.ndarray], source: str) -> None:
    if bad := [name for name, values in tensors.items() if not all_finite(values)]:
        more = f" and {len(bad) - 1} more tensors" if len(bad) > 1 else ""
        raise RvcError(
            f"{source} has NaN or infinite values in {bad[0]:.100}{more}: its training diverged or the "
            "file is damaged. Use an earlier checkpoint or another copy."
        )
