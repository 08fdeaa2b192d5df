"""Convert files to files. One that fails does not stop the others."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rvc_mlx import events
from rvc_mlx.audio import AudioReader, check_writable_format, write_audio
from rvc_mlx.config import ConvertOptions
from rvc_mlx.config.convert import BitDepth
from rvc_mlx.conversion.batch import Job, OutputGuard
from rvc_mlx.conversion.pipeline import Pipeline, check_options
from rvc_mlx.conversion.pitch_file import read_pitch_file
from rvc_mlx.conversion.source import open_file
from rvc_mlx.errors import RvcError
from rvc_mlx.storage import Workspace
from rvc_mlx.voice import Voice


@dataclass(frozen=True)
class Written:
    input: Path
    output: Path
    seconds: float
    sample_rate: int
    pitch: float
    """The shift that was made, in semitones."""


@dataclass(frozen=True)
class Failed:
    input: Path
    error: str


@dataclass(frozen=True)
class Report:
    written: list[Written]
    failed: list[Failed]
    tracker: str | None = None
    elapsed_seconds: float = 0
    """Spent on the files, once the networks were loaded."""


def convert_file(pipeline: Pipeline, job: Job, options: ConvertOptions, bit_depth: BitDepth) -> Written:
    with open_file(job.source) as source:
        wanted = pipeline.output_rate(source, options)
        rate = check_writable_format(job.output, wanted, bit_depth)
        if rate != wanted:
            tell = events.info if options.sample_rate == "voice" else events.warn
            tell(f"{job.output.suffix} has no rate of {wanted} Hz, so {job.output} is at {rate} Hz.")
        with pipeline.convert(source, options, rate) as converted:
            write_audio(job.output, converted.blocks, rate, bit_depth)
    return Written(job.source, job.output, source.seconds, rate, converted.semitones)


def _check_call(jobs: Sequence[Job], voice: Voice, options: ConvertOptions, bit_depth: BitDepth) -> None:
    """Refuse what would fail every file alike."""
    check_options(voice, options)
    check_writable_format(jobs[0].output, voice.audio.sample_rate, bit_depth)
    if options.f0_file:
        if len(jobs) > 1:
            raise RvcError("--f0-file is the pitch of one recording. Convert that recording on its own.")
        read_pitch_file(options.f0_file)


def convert_files(
    jobs: Sequence[Job],
    voice: Voice,
    options: ConvertOptions,
    workspace: Workspace,
    *,
    bit_depth: BitDepth,
    overwrite: bool,
) -> Report:
    _check_call(jobs, voice, options, bit_depth)
    guard = OutputGuard([job.source for job in jobs], overwrite=overwrite)
    ready, written, failed = [], [], []
    for job in jobs:
        try:
            AudioReader(job.source)
            guard.check(job.output)
            ready.append(job)
        except RvcError as error:
            failed.append(Failed(job.source, str(error)))
    if not ready:
        return Report([], failed)
    pipeline = Pipeline(voice, workspace)
    tracker = pipeline.tracker(options)
    started = time.monotonic()
    for number, job in enumerate(ready, 1):
        if len(jobs) > 1:
            events.info(f"File {number} of {len(ready)}: {job.source}")
        try:
            guard.check(job.output)  # Again, as a long batch leaves time for one to appear.
            written.append(convert_file(pipeline, job, options, bit_depth))
        except RvcError as error:
            failed.append(Failed(job.source, str(error)))
    return Report(written, failed, tracker.name if tracker else None, time.monotonic() - started)
