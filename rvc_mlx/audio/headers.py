"""WAV and AIFF files whose writer never went back to state their length: piped, or ended by a crash."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

MAX_CHUNKS = 100
MAX_SIZE = 0xFFFFFFFF
MAX_TRAILER_BYTES = 16 << 10  # Less than this after the sound is taken for padding.
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_RF64_SIZE = slice(28, 36)

ByteOrder = Literal["little", "big"]
_FORMS: dict[bytes, tuple[ByteOrder, bytes]] = {
    b"RIFF": ("little", b"data"),
    b"RF64": ("little", b"data"),
    b"FORM": ("big", b"SSND"),
}


@dataclass(frozen=True)
class Repair:
    sizes: dict[int, bytes]
    """The true sizes, by their place in the file."""
    stated_bytes: int


def _chunk_at(file: BinaryIO, place: int, order: ByteOrder) -> tuple[bytes, int]:
    """The name and the stated size."""
    file.seek(place)
    return file.read(4), int.from_bytes(file.read(4), order)


def _is_metadata(file: BinaryIO, place: int, file_bytes: int, order: ByteOrder) -> bool:
    name, size = _chunk_at(file, place, order)
    file.seek(place)
    is_chunk = name.isascii() and name.decode().isprintable() and place + 8 + size <= file_bytes
    return is_chunk or file.read(8).startswith(_TAGS)


def find_repair(path: Path) -> Repair | None:
    """What the header should say, if the sound runs on past the end that it states."""
    with path.open("rb") as file:
        head, file_bytes, place = file.read(_RF64_SIZE.stop), file.seek(0, io.SEEK_END), 12
        if head[:4] not in _FORMS:
            return None
        order, sound = _FORMS[head[:4]]
        for _ in range(MAX_CHUNKS):
            name, stated = _chunk_at(file, place, order)
            if name == sound:
                break
            place += 8 + stated + stated % 2
        else:
            return None
        is_rf64, start = head.startswith(b"RF64"), place + 8
        stated = int.from_bytes(head[_RF64_SIZE], order) if is_rf64 else stated
        end = start + stated
        if file_bytes - end <= (MAX_TRAILER_BYTES if stated else 0):
            return None
        # Writers disagree on whether an odd size is followed by a byte of padding.
        if any(_is_metadata(file, at, file_bytes, order) for at in (end, end + stated % 2)):
            return None
    if is_rf64:
        return Repair({_RF64_SIZE.start: (file_bytes - start).to_bytes(8, order)}, stated)
    return Repair(
        {at: min(file_bytes - at - 4, MAX_SIZE).to_bytes(4, order) for at in (4, start - 4)}, stated
    )


class RepairedFile(io.FileIO):
    """Reads as if the repair had been made. The file itself stays as it is."""

    def __init__(self, path: Path, repair: Repair) -> None:
        super().__init__(path)
        self._bytes = {at + step: byte for at, size in repair.sizes.items() for step, byte in enumerate(size)}

    def read(self, size: int | None = -1, /) -> bytes:
        start = self.tell()
        data = bytearray(super().read(size))
        for at, byte in self._bytes.items():
            if 0 <= at - start < len(data):
                data[at - start] = byte
        return bytes(data)
