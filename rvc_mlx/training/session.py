"""One call of `train`, from the request to the voice file."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx

from rvc_mlx import events, storage
from rvc_mlx.config import dump_config
from rvc_mlx.errors import RvcError
from rvc_mlx.models.device import describe_device
from rvc_mlx.storage import Workspace
from rvc_mlx.training import checkpoint, diagnose, finish, host, preparation, resume
from rvc_mlx.training.job import Job
from rvc_mlx.training.journal import Journal
from rvc_mlx.training.loop import Loop
from rvc_mlx.training.machines import Machines
from rvc_mlx.training.request import PathLike, Request, resolve, with_flags


@dataclass(frozen=True)
class Outcome:
    job: Job
    voice: Path | None
    """None on the machines that leave the writing to the first."""
    device: str
    first_step: int
    stopped_early: bool
    collapse: str | None = None
    """What the voice gives, if not a voice."""
    report: Path | None = None


def train(
    config: PathLike | None = None,
    *,
    name: str | None = None,
    max_steps: int | None = None,
    max_epochs: int | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    workspace: PathLike = ".",
) -> Path:
    """Train on a prepared dataset, or continue from its last checkpoint, and return the voice's path.

    Args:
        config: A YAML file or a shipped preset. Without it, a run continues with the settings it had.
        name: The prepared dataset; needed only if there are several.
        max_steps: Stop at this step.
        max_epochs: Stop after this many passes over the dataset.
        seed: Decides the first weights, the order of the clips and all noise.
        overrides: Any other settings, as `{"train.batch_size": 4}`.
        workspace: The folder that holds logs/ and weights/.
    """
    overrides = with_flags(overrides, max_steps=max_steps, max_epochs=max_epochs, seed=seed)
    request = Request(Workspace.at(workspace), config, name, overrides)
    return request.workspace.voice_path(run_training(request).job.run.name)


@contextmanager
def _prepared(request: Request, machines: Machines) -> Iterator[Job]:
    with ExitStack() as stack:
        stack.enter_context(host.explained_failures())
        job = None
        if machines.leads:
            run, config = resolve(request)
            stack.enter_context(run.lock())
            stack.enter_context(host.device_for(config))
            job = preparation.lead(request, run, config)
        if job is None or machines.group:
            job = preparation.share(job, request, machines)
            stack.enter_context(host.device_for(job.config))
        stack.enter_context(host.watchdog_explained(job.config, job.run))
        stack.enter_context(host.awake(job.config.train.keep_awake))
        mx.eval(job.state.learners)
        yield job


def _open_run(job: Job, loop: Loop, request: Request, device: str) -> None:
    run, dataset, buckets = job.run, job.dataset, loop.plan.buckets
    afresh = request.restart or not checkpoint.saved_folders(run)
    resume.set_aside_after(run, None if afresh else job.state.position.step)
    storage.write_text(run.config, dump_config(job.config))
    finish.update_record(
        run,
        device=device,
        started_from=job.state.origin,
        encoder=dataset.encoder.name,
        f0=dataset.f0,
        fallbacks=job.fallbacks,
        held_out=[example.source for example in job.split.held_out],
        last_step=loop.last_step,
        voice_step=None,
        collapse=None,
    )
    finish.record_standing(job)
    events.info(f"Settings, saved as {run.config}:\n{dump_config(job.config, compact=True)}")
    events.info(
        f"Training {run.name} on {device}: {len(job.split.train)} clips, {len(job.split.held_out)} held out, "
        f"{loop.plan.steps_per_epoch} steps an epoch, up to step {loop.last_step}. The first step at each "
        f"length ({', '.join(map(str, buckets))} frames) compiles, and is slow."
    )


def run_training(request: Request) -> Outcome:
    machines = Machines()
    with _prepared(request, machines) as job:
        loop, first_step = Loop(job, machines), job.state.position.step
        device = describe_device() + (f" on {machines.count} machines" if machines.count > 1 else "")
        voice = request.workspace.voice_path(job.run.name)
        if not machines.leads:
            loop.run(None)
            machines.any(False)  # Success is the leader's having written the voice.
            return Outcome(job, None, device, first_step, job.state.position.step < loop.last_step)
        _open_run(job, loop, request, device)
        if first_step >= loop.last_step:
            events.info(f"Already at step {first_step}. Raise --max-steps or --max-epochs to train further.")
        with closing(Journal(job, loop.guard, request.workspace)) as journal:
            if first_step >= loop.last_step or journal.stops_early:
                journal.catch_up()
            loop.run(journal)
        job.run.failure_report.unlink(missing_ok=True)
        finish.write_voice(job, voice)
        machines.any(False)
        collapse = job.voice_marks.collapse if job.voice_marks else journal.collapse
        finish.update_record(job.run, voice_step=job.voice_step, collapse=collapse)
        stopped_early = job.state.position.step < loop.last_step
        return Outcome(job, voice, device, first_step, stopped_early, collapse, journal.report())


def run_diagnosis(request: Request) -> tuple[int, str | None]:
    machines = Machines()
    if machines.count > 1:
        raise RvcError("--diagnose works on one machine. Run it without mlx.launch.")
    with _prepared(request, machines) as job:
        return diagnose.diagnose(job, machines)
