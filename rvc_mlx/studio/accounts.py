"""What a piece of work has said so far: a listener that keeps events for whoever asks later."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from rvc_mlx import events
from rvc_mlx.errors import explain

MAX_NOTICES = 50
State = Literal["queued", "running", "finished", "failed", "cancelled"]


def shown(text: str, *folders: Path) -> str:
    """`text` without the leading `folders` of its paths, which mean nothing to one who dropped a file."""
    for folder in folders:
        if folder.name:
            text = text.replace(f"{folder}/", "")
    return events.printable(text)


def explained(error: Exception, upload: Path, *folders: Path) -> str:
    """Why work on the files in `upload` failed."""
    text = explain(error).replace(f"{upload}/", "").replace(str(upload), "the upload")
    return shown(re.sub("^the upload", "The upload", text), *folders)


class Account(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)

    state: State = "queued"
    progress: events.Progress | None = None
    """The stage that it is in, if that has reported any."""
    notices: list[events.Notice] = []
    """What the command line would print on the way."""
    error: str | None = None
    """Why it failed, in the command line's words."""

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    def hear(self, event: events.Notice | events.Progress, *folders: Path) -> None:
        if isinstance(event, events.Progress):
            stage, detail = shown(event.stage, *folders), shown(event.detail, *folders)
            self.progress = events.Progress(stage, event.done, event.total, detail)
        elif (notice := events.Notice(event.level, shown(event.text, *folders))) not in self.notices:
            kept = [*self.notices, notice]
            fallbacks = [each for each in kept[:-MAX_NOTICES] if each.level == "fallback"]
            self.notices = fallbacks + kept[-MAX_NOTICES:]
