"""What the leading machine leaves behind as it trains: rows, samples and checkpoints."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rvc_mlx import events
from rvc_mlx.config import Config
from rvc_mlx.dataset import DatasetRecord, load_example
from rvc_mlx.errors import RvcError
from rvc_mlx.models.synthesizer import Synthesizer
from rvc_mlx.storage import Run
from rvc_mlx.training import checkpoint, host, validation
from rvc_mlx.training.guard import Guard
from rvc_mlx.training.learner import bind
from rvc_mlx.training.plan import Split
from rvc_mlx.training.state import Position, TrainState
from rvc_mlx.training.tables import METRICS_COLUMNS, VALIDATION_COLUMNS, Table
from rvc_mlx.training.trackers import Trackers

SAMPLE_CLIPS = 2


@dataclass(frozen=True)
class Job:
    """A run with everything resolved. `config` has a batch size and a length."""

    run: Run
    config: Config
    dataset: DatasetRecord
    split: Split
    state: TrainState


def _due(position: Position, every_steps: int | None, every_epochs: int | None) -> bool:
    by_steps = every_steps is not None and position.step % every_steps == 0
    return by_steps or (
        every_epochs is not None and position.batch == 0 and position.epoch % every_epochs == 0
    )


class Journal:
    def __init__(self, job: Job, guard: Guard) -> None:
        self._job, self._guard, self._settings = job, guard, job.config.train
        step = job.state.position.step
        self._metrics = Table(job.run.metrics, METRICS_COLUMNS, step)
        self._validation = Table(job.run.validation, VALIDATION_COLUMNS, step)
        self._trackers = Trackers(job.run, job.config, step)
        self._generator = Synthesizer(job.config.model, posterior_bins=job.config.audio.spectrogram_bins)
        self._saved_at = time.monotonic()
        self.held_out_mel_l1: float | None = None
        self.collapse: str | None = None

    def add_row(self, row: Mapping[str, float]) -> None:
        self._metrics.append(row)
        scalars = {f"train/{name}": value for name, value in row.items() if name != "step"}
        self._trackers.each(lambda tracker: tracker.scalars(int(row["step"]), scalars))

    def after_step(self, epoch: int, last: bool) -> None:
        """The checkpoint comes last, so that all that belongs to its step is on disk before it is."""
        position, settings = self._job.state.position, self._settings
        score = last or _due(position, settings.validate_every_steps, settings.validate_every_epochs)
        sample = last or _due(position, settings.sample_every_steps, settings.sample_every_epochs)
        if score or sample:
            host.release_memory()  # Before too, so that its peak and the step's don't add up.
            self._preview(epoch, score, sample)
            host.release_memory()
        minutes = (time.monotonic() - self._saved_at) / 60
        overdue = settings.save_every_minutes is not None and minutes >= settings.save_every_minutes
        due = overdue or _due(position, settings.save_every_steps, settings.save_every_epochs)
        if last or (due and not self._job.state.health.bad_in_a_row):
            self.save()

    def save(self) -> Path:
        job = self._job
        folder = checkpoint.folder_for(job.run, job.state.position.step)
        if folder.exists():
            return folder
        self._metrics.sync()
        self._validation.sync()
        try:
            checkpoint.save(
                job.run, checkpoint.Checkpoint(job.state, job.config, job.dataset.encoder, job.dataset.digest)
            )
        except RvcError as error:
            raise RvcError(
                f"{error} Earlier checkpoints are whole: run the same command to continue."
            ) from error
        if not job.state.health.bad_in_a_row:  # A doubtful checkpoint must not push out a good one.
            checkpoint.prune(job.run, self._settings.keep_checkpoints)
        self._saved_at = time.monotonic()
        return folder

    def close(self) -> None:
        self._trackers.each(lambda tracker: tracker.close())

    def _preview(self, epoch: int, score: bool, sample: bool) -> None:
        job, step = self._job, self._job.state.position.step
        score = score and bool(job.split.held_out)
        examples = job.split.held_out or [example for example in job.split.train if not example.mute]
        clips = []
        for example in examples if score else examples[:SAMPLE_CLIPS]:
            try:
                clips.append((load_example(job.run, example), example.speaker))
            except RvcError as error:
                self._guard.note_unreadable({example.id: f"A clip of {example.source}: {error}"})
        bind(self._generator, job.state.learners["generator"].weights)
        distances, collapses = [], []
        for index, preview in enumerate(validation.previews(self._generator, clips, job.config)):
            distances.append(preview.mel_l1)
            collapses.append(validation.collapse(preview, job.config.audio))
            if sample and index < SAMPLE_CLIPS:
                self._write_sample(f"clip{index + 1}", preview)
        if score and distances:
            self.held_out_mel_l1 = mel_l1 = float(np.mean(distances))
            self._validation.append({"step": step, "epoch": epoch, "mel_l1": mel_l1, "clips": len(distances)})
            self._trackers.each(lambda tracker: tracker.scalars(step, {"validation/mel_l1": mel_l1}))
            events.info(f"Step {step}: held-out mel L1 {mel_l1:.3f}.")
        self.collapse = collapses[0] if collapses and all(collapses) else None
        if self.collapse:
            events.warn(
                f"At step {step} the generator has collapsed: it gives {self.collapse} instead of a voice. "
                "That is usual in the first few hundred steps from scratch. If it stays so, go back with "
                "--resume-step and lower train.learning_rate."
            )

    def _write_sample(self, name: str, preview: validation.Preview) -> None:
        run, step = self._job.run, self._job.state.position.step
        preview.real.save(run.samples / f"{name}-real.wav")
        preview.generated.save(run.samples / f"{name}-step-{step:08d}.wav")
        picture = validation.picture(preview.generated, self._job.config.audio)
        self._trackers.each(lambda tracker: tracker.sample(step, name, preview.generated, picture))
