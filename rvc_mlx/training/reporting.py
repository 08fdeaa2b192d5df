"""A run's samples on disk, and the report that is made of them and of its tables."""

from pathlib import Path

import numpy as np

from rvc_mlx.audio import Audio
from rvc_mlx.evaluation import trend
from rvc_mlx.evaluation.drawing import Curve
from rvc_mlx.evaluation.measures import MEASURES, Figure
from rvc_mlx.evaluation.recordings import spread
from rvc_mlx.evaluation.report import Comparison, Report
from rvc_mlx.storage import Run
from rvc_mlx.training.job import Job
from rvc_mlx.training.panel import OTHER, Findings, Panel
from rvc_mlx.training.standing import Standing
from rvc_mlx.training.tables import OTHER_PREFIX, read_columns

TAKES = 5
LOSSES = {
    "Mel loss": {"generator": "loss_mel"},
    "KL loss": {"generator": "loss_kl"},
    "Feature-matching loss": {"generator": "loss_fm"},
    "Adversarial losses": {"generator": "loss_adv", "discriminator": "loss_disc"},
    "Gradient norm": {"generator": "grad_norm_g", "discriminator": "grad_norm_d"},
    "Learning rate": {"generator": "lr", "discriminator": "lr_d"},
}


def recording_path(run: Run, name: str) -> Path:
    return run.samples / f"{name}-real.wav"


def sample_path(run: Run, name: str, step: int) -> Path:
    return run.samples / f"{name}-step-{step:08d}.wav"


def sampled_steps(run: Run, name: str, up_to: int) -> list[int]:
    numbers = (path.stem.rpartition("-")[2] for path in run.samples.glob(f"{name}-step-*.wav"))
    return sorted(int(n) for n in numbers if n.isdecimal() and int(n) <= up_to)


def write_samples(run: Run, step: int, found: Findings) -> None:
    for name, preview in found.samples.items():
        preview.real.save(recording_path(run, name))
        preview.generated.save(sample_path(run, name, step))


def _takes(job: Job, name: str) -> dict[str, Audio]:
    """The best checkpoint's, and others from the first to the last."""
    steps = sampled_steps(job.run, name, job.state.position.step)
    best = job.state.standing.best
    kept = [step for step in steps if best and step == best.step]
    shown = sorted(kept + spread([step for step in steps if step not in kept], TAKES - len(kept)))
    return {
        f"Step {step}" + ", the best" * (step in kept): Audio.load(sample_path(job.run, name, step))
        for step in shown
    }


def _figures(job: Job, panel: Panel, name: str) -> dict[str, Figure]:
    marks = job.voice_marks
    if not marks or not (job.split.held_out or name == OTHER):
        return {}
    values = marks.other if name == OTHER else marks.held_out
    why = "its judge is left out of train.judges, could not be loaded, or found nothing to judge"
    measures = [measure for measure in MEASURES if name != OTHER or measure != "mel_l1"]
    return {measure: panel.bounds.figure(measure, values.get(measure), why) for measure in measures}


def _comparisons(job: Job, panel: Panel) -> list[Comparison]:
    own = "held out of training" if job.split.held_out else "it was trained on, as none is held out"
    kinds = [
        (OTHER, "Another speaker, converted", "The source", panel.semitones),
        ("clip1", f"A recording of the target {own}, remade", "The target", 0),
    ]
    return [
        Comparison(heading, _figures(job, panel, name), (label, Audio.load(path)), shift, _takes(job, name))
        for name, heading, label, shift in kinds
        if (path := recording_path(job.run, name)).exists()
    ]


def _score_curves(job: Job, panel: Panel) -> list[Curve]:
    standing, table = job.state.standing, read_columns(job.run.validation)
    steps, scores = np.array(standing.steps), standing.scores
    credits = np.array([trend.smoothed(scores[: end + 1]) for end in range(len(scores))], float)
    curves = [Curve("Score", {"of 100": (steps, np.array(scores)), "smoothed": (steps, credits)})]
    ends = {"the source": panel.bounds.floors.get("likeness"), "the target": panel.bounds.own_likeness}
    for name, measure in MEASURES.items():
        columns = {"held out": name, "another speaker": OTHER_PREFIX + name}
        lines = {label: (table["step"], table[key]) for label, key in columns.items() if key in table}
        levels = {label: value for label, value in ends.items() if name == "likeness" and value is not None}
        curves.append(Curve(measure.title, lines, levels))
    return curves


def _loss_curves(run: Run) -> list[Curve]:
    table = read_columns(run.metrics)
    return [
        Curve(title, {label: (table["step"], table[key]) for label, key in columns.items()})
        for title, columns in LOSSES.items()
    ]


def _passed_over(standing: Standing) -> str:
    """A higher score than the best's is there for all to see, and needs a word."""
    score, step = max(zip(standing.scores, standing.steps, strict=True))
    if not standing.best or round(score, 1) <= round(standing.best.marks.score, 1):
        return ""
    return (
        f" Step {step} scored {score:.1f}, but the best goes by a smoothed score, which one step can't win."
    )


def _so_far(standing: Standing) -> str:
    if not (best := standing.best):
        return "Training had not ended when this was written."
    return (
        f"Training had not ended when this was written. The best so far is step {best.step}: "
        f"{best.marks.score:.1f} of 100.{_passed_over(standing)}"
    )


def voice_sentence(job: Job) -> str:
    """Which step the voice is, and why."""
    state, best = job.state, job.state.standing.best
    step, last = job.voice_step, state.position.step
    if best is None:
        return f"The voice is the last step, {last}: there are too few scores to choose a best."
    if step != best.step:
        return f"The voice is the last step, {last}, as train.voice_from asks. The best is step {best.step}."
    score = f"{best.marks.score:.1f} of 100.{_passed_over(state.standing)}"
    if step == last:
        return f"The voice is the last step, {last}, which is also the best: {score}"
    return (
        f"The voice is step {step}, the best: {score} "
        f"For step {last}, train again with --set train.voice_from=last."
    )


def gather(job: Job, panel: Panel, *, ended: bool) -> Report:
    state, dataset = job.state, job.dataset
    facts = [
        voice_sentence(job) if ended else _so_far(state.standing),
        f"Trained to step {state.position.step} from {state.origin}, on {dataset.minutes:.1f} minutes of "
        f"recordings with {len(job.split.held_out)} clips held out. The samples are made without retrieval.",
        *(f"Fallback: {text}" for text in job.fallbacks),
    ]
    return Report(
        job.run.name,
        state.standing.in_words,
        facts,
        _comparisons(job, panel),
        {"Validation": _score_curves(job, panel), "Training": _loss_curves(job.run)},
        state.position.step,
        state.standing.best.step if state.standing.best else None,
        job.config.audio,
    )
