"""Ogg Vorbis, through libsndfile, as PyAV's wheels leave the reference encoder out."""

import zlib
from typing import BinaryIO

from rvc_mlx.audio.blocks import Blocks

MAX_VORBIS_RATE = 192_000
PAGE_HEADER_BYTES = 27
_SERIAL, _CHECKSUM = slice(14, 18), slice(22, 26)
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _checksum(page: bytearray) -> bytes:
    """Ogg's CRC is zlib's with the bits in the other order and neither end inverted."""
    mirrored = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(_MIRRORED)


def _fix_serial_number(file: BinaryIO) -> None:
    """libsndfile draws the number from the clock, which would make every file differ."""
    file.seek(0)
    while page := bytearray(file.read(PAGE_HEADER_BYTES)):
        segment_sizes = file.read(page[-1])
        page += segment_sizes + file.read(sum(segment_sizes))
        page[_SERIAL], page[_CHECKSUM] = (1).to_bytes(4, "little"), bytes(4)
        page[_CHECKSUM] = _checksum(page)
        file.seek(-len(page), 1)
        file.write(page)


def write_vorbis(file: BinaryIO, blocks: Blocks, rate: int) -> None:
    import soundfile

    try:
        with soundfile.SoundFile(
            file.fileno(), "w", rate, 1, "VORBIS", format="OGG", closefd=False, compression_level=0.3
        ) as sound:
            for block in blocks:
                sound.write(block)
    except soundfile.LibsndfileError as error:
        raise OSError(error.error_string) from error
    _fix_serial_number(file)
