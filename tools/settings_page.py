"""Rewrite the tables at the end of docs/settings.md from the settings' own declarations."""

import json
from pathlib import Path

from rvc_mlx.config import Config
from rvc_mlx.config.loading import SECTIONS

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"


def tables() -> str:
    lines = []
    for name in SECTIONS:
        section = getattr(Config(), name)
        lines += [f"## {name}", "", "| Key | Default | Meaning |", "| --- | --- | --- |"]
        for key, value in section.model_dump(mode="json").items():
            default = "" if value is None else f"`{json.dumps(value)}`".replace('"', "")
            meaning = " ".join(type(section).model_fields[key].description.split())
            lines.append(f"| `{key}` | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(f"## {SECTIONS[0]}\n")[0] + tables())
