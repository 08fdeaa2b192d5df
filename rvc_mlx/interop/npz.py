"""Read arrays from .npz and .npy files without believing their headers, as `numpy.load` does."""

import math
import re

import numpy as np

from rvc_mlx.interop.untrusted import Archive, Damaged, Unsafe

NPY_MAGIC = b"\x93NUMPY"
_HEADER = re.compile(
    rb"\{'descr': '(?P<dtype>[^']{1,20})', 'fortran_order': (?P<fortran>True|False), "
    rb"'shape': \((?P<shape>(\d{1,12},? ?){0,8}+)\),? ?\}\s*"
)
_NUMERIC = re.compile(r"<f[248]|<[iu][248]|\|[iub]1")


def array_names(archive: Archive) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.members if name.endswith(".npy")]


def read_array(archive: Archive, name: str) -> np.ndarray:
    return parse_npy(archive.read(f"{name}.npy"), archive.source.name)


def parse_npy(data: bytes, source: str) -> np.ndarray:
    """A read-only view of `data`."""
    start = 10 if data[6:7] == b"\x01" else 12
    end = start + int.from_bytes(data[8:start], "little")
    header = _HEADER.fullmatch(data[start:end]) if data.startswith(NPY_MAGIC) else None
    if header is None:
        raise Damaged(source, "an array has no valid header")
    code = header["dtype"].decode("latin-1")
    if "O" in code:
        raise Unsafe(source, "it holds pickled objects, which could run code")
    if not _NUMERIC.fullmatch(code):
        raise Damaged(source, f"an array holds {code!r} in place of plain numbers")
    shape = [int(size) for size in re.findall(rb"\d+", header["shape"])]
    claimed, held = math.prod(shape) * np.dtype(code).itemsize, len(data) - end
    if claimed != held or (claimed == 0 and math.prod(filter(None, shape)) > 2**32):
        raise Damaged(source, f"an array claims the shape {tuple(shape)} but has {held:,} bytes")
    return np.frombuffer(data, code, offset=end).reshape(
        shape, order="F" if header["fortran"] == b"True" else "C"
    )
