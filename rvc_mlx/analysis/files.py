"""What encoders and trackers share: each is chosen as `auto`, by a name or by a path."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

import mlx.core as mx

from rvc_mlx.errors import RvcError

AUTO = "auto"
SAMPLE_RATE = 16000
MAX_CACHE_BYTES = 512 << 20


def name_or_path(choice: str, names: Collection[str]) -> str:
    """One spelling for each choice: `auto`, one of `names`, or else an absolute path."""
    name = choice.lower().replace("_", "-")
    return name if name == AUTO or name in names else os.path.realpath(os.path.expanduser(choice))  # noqa: PTH111


def file_digest(path: Path) -> str:
    if not os.path.isfile(path):  # noqa: PTH113 (Opening a pipe would wait for ever.)
        raise RvcError(f"{path} is not a file, or is a link to one that is gone. Remove or replace it.")
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise RvcError(f"{path} can't be read: {error.strerror}. Check it and its permissions.") from error


def trim_cache() -> None:
    """Metal reuses a freed buffer only for a request of its size, and clips differ in length."""
    if mx.get_cache_memory() > MAX_CACHE_BYTES:
        mx.clear_cache()
