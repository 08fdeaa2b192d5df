"""Which files under a folder are recordings."""

import os
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from rvc_mlx.audio.opening import NoSound, open_sound
from rvc_mlx.errors import RvcError

# A file with one of these is meant to be sound, so if it can't be read the user should hear of it.
AUDIO_SUFFIXES = {".wav", ".wave", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".caf", ".flac", ".mp3"}
AUDIO_SUFFIXES |= {".m4a", ".m4b", ".aac", ".ogg", ".oga", ".opus", ".wma", ".mka", ".amr"}
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"}


@dataclass(frozen=True)
class FolderContents:
    """Every file under a folder but the hidden ones, in an order that is the same on every system."""

    audio: list[Path] = field(default_factory=list)
    other: list[Path] = field(default_factory=list)


def _is_audio(path: Path) -> bool:
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return True
    try:
        with open_sound(path) as (_, stream):
            return bool(stream.rate)
    except NoSound:
        return False
    except RvcError:
        return path.suffix.lower() in VIDEO_SUFFIXES


def _walk(folder: Path, contents: FolderContents, seen: set[str]) -> None:
    seen.add(os.path.realpath(folder))
    for path in sorted(folder.iterdir(), key=lambda path: (unicodedata.normalize("NFC", path.name), path)):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            (contents.audio if _is_audio(path) else contents.other).append(path)
        elif not os.access(path, os.R_OK | os.X_OK):
            contents.other.append(path)
        elif os.path.realpath(path) not in seen:  # A link may lead back up.
            _walk(path, contents, seen)


def find_audio(folder: Path) -> FolderContents:
    """Sort the files under `folder`, at any depth, by their extension or else by their content."""
    contents = FolderContents()
    try:
        _walk(folder, contents, set())
    except OSError as error:
        raise RvcError(f"Could not list {folder}: {error.strerror}. Give a folder of recordings.") from error
    return contents
