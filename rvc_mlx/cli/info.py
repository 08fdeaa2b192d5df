"""rvc-mlx info"""

from typing import Any

from rvc_mlx.cli.common import DEFAULTS, Common, Result
from rvc_mlx.cli.voice_files import one_line

_LABELS = {"f0": "Follows pitch"}
_CREDITS = ("author", "licence", "consent")


def _shown(key: str, value: Any) -> str:
    if value is None:
        return "not stated"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if key == "pitch_range":
        return "{low_hz:.0f} to {high_hz:.0f} Hz, median {median_hz:.0f} Hz".format(**value)
    if key == "sample_rate":
        return f"{value} Hz"
    return one_line(", ".join(value) if isinstance(value, list) else value)


def _summary(facts: dict[str, Any]) -> str:
    rows = [
        (_LABELS.get(key, key.replace("_", " ").capitalize()), _shown(key, value))
        for key, value in facts.items()
        if key != "origin" and (value not in (None, []) or key in _CREDITS)
    ]
    if origin := facts.get("origin"):
        rows += [("Origin", ""), *((f"  {one_line(key, 24)}", one_line(origin[key])) for key in origin)]
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"{label:{width}}  {text}".rstrip() for label, text in rows)


def command(file: str, /, *, common: Common = DEFAULTS) -> Result:
    """Say what a voice, or any of RVC's files, holds.

    Parameters
    ----------
    file
        A voice's name in weights/; or a voice, index, checkpoint, pretrained model or experiment folder.
    """
    from rvc_mlx.voice.describing import describe
    from rvc_mlx.voice.library import locate_voice

    path = locate_voice(file, common.open_workspace())
    facts = {"path": path} | describe(path)
    facts.setdefault("problem", None)
    return Result(_summary(facts), facts)
