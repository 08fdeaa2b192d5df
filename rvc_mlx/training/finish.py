"""Turn a trained state into the voice file, and keep the run's record."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rvc_mlx import events, storage
from rvc_mlx.dataset import load_example
from rvc_mlx.errors import RvcError
from rvc_mlx.storage import Run
from rvc_mlx.training.checkpoint import file_digest
from rvc_mlx.training.job import Job
from rvc_mlx.voice import Voice
from rvc_mlx.voice.retrieval import build_retrieval

RECORD_VERSION = 1


def read_record(run: Run) -> dict[str, Any]:
    """The record only describes the run, so a damaged one is written anew."""
    try:
        return dict(json.loads(run.training_record.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def update_record(run: Run, **fields: Any) -> None:
    record = {"format_version": RECORD_VERSION} | read_record(run) | fields
    storage.write_text(run.training_record, json.dumps(record, indent=1) + "\n")


def record_standing(job: Job) -> None:
    """For those who follow the run from another process."""
    best, trend = job.state.standing.best, job.state.standing.trend
    update_record(job.run, best_step=best and best.step, best_score=best and best.marks.score, trend=trend)


def wrote_voice(run: Run, path: Path) -> bool:
    return path.is_file() and file_digest(path) in read_record(run).get("voice_digests", ())


def _content(job: Job) -> Iterator[np.ndarray]:
    """The trained-on clips' features, at the encoder's 50 frames a second."""
    examples = [example for example in dict.fromkeys(job.split.train) if not example.mute]
    for done, example in enumerate(examples, start=1):
        try:
            yield load_example(job.run, example).content[::2]
        except RvcError as error:
            events.warn(f"Left a clip of {example.source} out of the retrieval vectors: {error}")
        events.progress("Gathering retrieval vectors", done, len(examples))


def _keep_other_voice(path: Path, run: Run) -> None:
    """A voice of this name that this run did not write, imported perhaps, must not be lost."""
    if path.exists() and not wrote_voice(run, path):
        names = (path.with_stem(f"{path.stem}-before-{number}") for number in itertools.count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        events.warn(f"{path} was not written by this run, so it is kept as {kept.name}.")


def write_voice(job: Job, path: Path) -> None:
    voice = Voice(
        name=job.run.name,
        audio=job.config.audio,
        model=job.config.model,
        encoder=job.dataset.encoder,
        weights={key: np.array(tensor) for key, tensor in job.voice_weights.items()},
        speakers=job.dataset.speakers,
        pitch_range=job.dataset.pitch_range,
        retrieval=build_retrieval(_content(job), seed=job.config.train.seed),
        origin={
            "made_by": "rvc-mlx train",
            "step": job.voice_step,
            "epoch": job.voice_epoch,
            "started_from": job.state.origin,
            "dataset_minutes": round(job.dataset.minutes, 2),
            "f0": job.dataset.f0,
            "fallbacks": job.fallbacks,
        },
    )
    with storage.atomic(path) as temporary:
        voice.save(temporary)
        _keep_other_voice(path, job.run)
        # Both, and before the rename, so that whichever a kill leaves is known as this run's.
        update_record(
            job.run, voice_digests=[file_digest(file) for file in (path, temporary) if file.exists()]
        )
