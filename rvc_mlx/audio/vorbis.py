"""Ogg Vorbis, through libsndfile, as PyAV's wheels leave the reference encoder out."""

import os
import zlib
from pathlib import Path
from typing import BinaryIO

from rvc_mlx.audio.blocks import Blocks

MAX_VORBIS_RATE = 192_000
PAGE_HEADER_BYTES = 27
_SERIAL, _CHECKSUM = slice(14, 18), slice(22, 26)
_FLAGS, _LAST_PAGE = 5, 0x04
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _checksum(page: bytearray) -> bytes:
    """Ogg's CRC is zlib's with the bits in the other order and neither end inverted."""
    mirrored = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(_MIRRORED)


def _read(file: BinaryIO, count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:  # libsndfile does not report every failed write.
        raise OSError("the file was cut short")
    return data


def _fix_serial_number(file: BinaryIO) -> None:
    """libsndfile draws the number from the clock, which would make every file differ."""
    ended = False
    while not ended:
        page = bytearray(_read(file, PAGE_HEADER_BYTES))
        segment_sizes = _read(file, page[-1])
        page += segment_sizes + _read(file, sum(segment_sizes))
        ended = bool(page[_FLAGS] & _LAST_PAGE)
        page[_SERIAL], page[_CHECKSUM] = (1).to_bytes(4, "little"), bytes(4)
        page[_CHECKSUM] = _checksum(page)
        file.seek(-len(page), 1)
        file.write(page)


def write_vorbis(path: Path, blocks: Blocks, rate: int) -> None:
    import soundfile

    name = os.fsencode(path)
    try:
        with soundfile.SoundFile(name, "w", rate, 1, "VORBIS", format="OGG", compression_level=0.3) as sound:
            for block in blocks:
                sound.write(block)
    except soundfile.LibsndfileError as error:
        raise OSError(error.error_string) from error
    with path.open("r+b") as file:
        _fix_serial_number(file)
