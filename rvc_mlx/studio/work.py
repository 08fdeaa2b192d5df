"""What each kind of job does. These run in the worker's thread."""

import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rvc_mlx import events, storage
from rvc_mlx.audio import AudioReader
from rvc_mlx.conversion.batch import plan_jobs
from rvc_mlx.conversion.files import convert_file
from rvc_mlx.dataset.checking import survey
from rvc_mlx.dataset.report import Report
from rvc_mlx.storage import Workspace
from rvc_mlx.studio.accounts import shown
from rvc_mlx.studio.forms import Conversion
from rvc_mlx.studio.jobs import Task
from rvc_mlx.studio.shelf import Shelf
from rvc_mlx.voice.bundles import Bundle
from rvc_mlx.voice.loading import load_voice, voice_name
from rvc_mlx.voice.writing import write_voice

Result = dict[str, Any]


def convert(shelf: Shelf, source: Path, voice: Path, asked: Conversion, task: Task) -> Result:
    AudioReader(source)  # A bad file is refused before a voice is loaded for it.
    pipeline = shelf.pipeline(voice, asked.options)
    (job,) = plan_jobs([source], f"{task.folder}/", pipeline.voice.name, f".{asked.output.format}")
    events.progress("Converting", 0, None)
    written = convert_file(pipeline, job, asked.options, asked.output.bit_depth)
    task.file = written.output
    return {"seconds": written.seconds, "sample_rate": written.sample_rate, "pitch": written.pitch}


def check(workspace: Workspace, task: Task) -> Result:
    report = Report(survey(task.source_folder, workspace, by_speaker=False))
    skipped = [source for source in report.survey.sources if source.skipped]
    return {
        "usable": bool(report.used),
        "minutes": report.survey.minutes,
        "figures": list(report.figures()),
        "findings": [asdict(finding) for finding in report.findings],
        "skipped": [(source.path, shown(str(source.skipped), task.source_folder)) for source in skipped],
    }


def import_voice(workspace: Workspace, name: str | None, task: Task) -> Result:
    """The dropped files are a voice, perhaps with its index or its settings, or a folder or zip of them."""
    folder = task.source_folder
    entries, models = list(folder.iterdir()), Bundle.of_folder(folder).models()
    source = entries[0] if len(entries) == 1 else folder / models[0] if len(models) == 1 else folder
    voice = load_voice(source)
    name = name or (voice_name(folder / models[0]) if source == folder else voice.name)
    return {"name": write_voice(voice, workspace.voice_path(name), overwrite=False)["name"]}


def export_voice(path: Path, task: Task) -> Result:
    """One download: the .pth, or a zip if it has an index."""
    voice = load_voice(path)
    written = write_voice(voice, task.folder / f"{voice.name}.pth", overwrite=False)
    task.file = written["output"]
    if written["index"]:
        task.file = task.folder / f"{voice.name}.zip"
        with storage.atomic(task.file) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            for file in (written["output"], written["index"]):
                archive.write(file, file.name)
                file.unlink()
    return {"name": voice.name}


def blend(workspace: Workspace, first: Path, second: Path, ratio: float, name: str | None, _: Task) -> Result:
    voice = load_voice(first).blend(load_voice(second), ratio)
    return {"name": write_voice(voice, workspace.voice_path(name or voice.name), overwrite=False)["name"]}
