"""Find voices by name in a workspace."""

import os
import unicodedata
from pathlib import Path

from rvc_mlx.errors import RvcError
from rvc_mlx.storage import Workspace
from rvc_mlx.voice.bundles import Bundle, listing
from rvc_mlx.voice.loading import load_voice, voice_name
from rvc_mlx.voice.voice import Voice

_SUFFIXES = (".npz", ".pth", ".zip")


def workspace_voices(workspace: Workspace) -> list[Path]:
    """The voice files in weights/, and its folders that hold one, by name."""
    entries = sorted(workspace.weights.glob("[!.]*"), key=lambda path: (voice_name(path), path.suffix))
    return [
        path
        for path in entries
        if path not in workspace.pretrained_folders
        and (Bundle.of_folder(path).models() if path.is_dir() else path.suffix.lower() in _SUFFIXES)
    ]


def locate_voice(model: str | os.PathLike[str], workspace: Workspace) -> Path:
    """`model` as a path, or as a name in weights/ with or without its extension."""
    path, name = Path(model).expanduser(), unicodedata.normalize("NFC", os.fspath(model))
    # A folder counts only if it holds a voice, as the recordings are often in one of the same name.
    if os.path.isfile(path) or (name and os.path.isdir(path) and Bundle.of_folder(path).models()):  # noqa: PTH112, PTH113
        return path
    voices = workspace_voices(workspace)
    for voice in voices:
        if name in (voice_name(voice), unicodedata.normalize("NFC", voice.name)):
            return voice
    for candidate in (path, workspace.weights / path, workspace.root / path):
        if name and os.path.exists(candidate):  # noqa: PTH110
            return candidate
    names = list(dict.fromkeys(map(voice_name, voices)))
    there = f"has {listing(names, 50)}" if names else "has none yet"
    raise RvcError(
        f"There is no voice {name}: {workspace.weights} {there}. "
        "Give a name from there or a path, or make a voice with `rvc-mlx train` or `rvc-mlx import`."
    )


def find_voice(model: str | os.PathLike[str], workspace: Workspace, index: Path | None = None) -> Voice:
    return load_voice(locate_voice(model, workspace), index)
