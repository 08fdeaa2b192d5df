"""Which files a call converts, and where each result goes."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from rvc_mlx import events
from rvc_mlx.audio import find_audio
from rvc_mlx.audio.encoding import FORMATS
from rvc_mlx.errors import RvcError

MAX_FILE_NAME_BYTES = 255


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path


def _folded(name: str | Path) -> str:
    """A Mac's disk takes names that differ only in case or in Unicode form as one."""
    return unicodedata.normalize("NFC", os.fspath(name)).casefold()


def _identity(path: Path) -> tuple[int, int] | None:
    """What every name of one file shares, links included."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _recordings(folder: Path, tag: str) -> list[Path]:
    """The audio under `folder`, but for the results of an earlier call with the same voice."""
    found = find_audio(folder).audio
    fresh = [path for path in found if not _folded(path.stem).endswith(_folded(f".{tag}"))]
    if len(fresh) < len(found):
        events.info(
            f"Passing over {len(found) - len(fresh)} file(s) in {folder} named as results (*.{tag}.*)."
        )
    if not fresh:
        raise RvcError(f"There is no audio to convert in {folder}. Give a folder of recordings.")
    return fresh


def _free_name(folder: Path, stem: str, ending: str, taken: set[str]) -> Path:
    for number in count(1):
        rest = (f"-{number}" if number > 1 else "") + ending
        while stem and len(os.fsencode(stem + rest)) > MAX_FILE_NAME_BYTES:
            stem = stem[:-1]
        path = folder / (stem + rest)
        if (key := _folded(os.path.realpath(path))) not in taken:
            taken.add(key)
            break
    return path


def _names_one_file(inputs: Sequence[Path], output: str | None) -> bool:
    if output is None or output.endswith(os.sep) or Path(output).is_dir():
        return False
    if len(inputs) == 1 and not inputs[0].is_dir():
        return True
    if Path(output).suffix.lower() in FORMATS or Path(output).exists():
        raise RvcError(f"Several recordings can't all go to the file {output}. Give -o a folder.")
    return False


def plan_jobs(inputs: Sequence[Path], output: str | None, tag: str, suffix: str | None) -> list[Job]:
    """Results are named `<stem>.<tag><suffix>`, beside their sources or in the folder `output`.

    There a folder's sub-folders are kept, and a name that is already spoken for gets a number.
    """
    if output is not None and _names_one_file(inputs, output):
        if suffix and Path(output).suffix.lower() != suffix:
            raise RvcError(f"{output} does not end in {suffix}, which --format asks for. Drop --format.")
        return [Job(inputs[0], Path(output))]
    places: dict[str, tuple[Path, Path]] = {}
    for given in inputs:
        for source in _recordings(given, tag) if given.is_dir() else [given]:
            inner = source.parent.relative_to(given) if given.is_dir() else Path()
            folder = source.parent if output is None else Path(output) / inner
            places.setdefault(os.path.abspath(source), (source, folder))  # noqa: PTH100 (links stay apart)
    taken = {_folded(os.path.realpath(source)) for source, _ in places.values()}
    ending = f".{tag}{suffix or '.wav'}"
    return [Job(source, _free_name(folder, source.stem, ending, taken)) for source, folder in places.values()]


class OutputGuard:
    """Decides, before any work is spent on it, whether a path may be written."""

    def __init__(self, inputs: Sequence[Path], *, overwrite: bool) -> None:
        self._inputs = {_identity(path) for path in inputs} - {None}
        self._overwrite = overwrite

    def check(self, output: Path) -> None:
        if _identity(output) in self._inputs:
            raise RvcError(f"{output} is an input, and inputs are never overwritten. Give -o another name.")
        if os.path.lexists(output) and not self._overwrite:
            raise RvcError(
                f"{output} already exists. Add --overwrite to replace it, or give -o another name."
            )
        if output.exists() and not output.is_file():
            raise RvcError(
                f"{output} is not an ordinary file, so it can't be replaced. Give -o another name."
            )
        folder = next(parent for parent in output.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise RvcError(
                f"{output} can't be written, as {folder} is not a writable folder. Give another -o."
            )
