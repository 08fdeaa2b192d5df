"""Write a voice for a user who named the file: what import, export and blend end with."""

from dataclasses import replace
from pathlib import Path

from rvc_mlx.errors import RvcError
from rvc_mlx.voice.describing import Facts, describe_voice
from rvc_mlx.voice.loading import voice_name
from rvc_mlx.voice.saving import files_of, save_voice
from rvc_mlx.voice.voice import Voice


def write_voice(voice: Voice, path: Path, *, overwrite: bool) -> Facts:
    """Save `voice` under its file's name, and return its facts with the `output` and `index` written."""
    voice = replace(voice, name=voice_name(path))
    files = files_of(voice, path)
    for file in files:
        if file.exists() and not overwrite:
            raise RvcError(f"{file} already exists. Choose another name with -o, or add --overwrite.")
    save_voice(voice, path)
    return {"output": path, "index": files[1] if files[1:] else None, **describe_voice(voice)}
