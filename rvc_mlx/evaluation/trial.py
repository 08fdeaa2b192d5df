"""Put a finished voice through conversion, as `infer` would, and judge what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rvc_mlx import events
from rvc_mlx.analysis import BUILT_IN, load_tracker
from rvc_mlx.audio import Audio, resample
from rvc_mlx.audio.blocks import join
from rvc_mlx.config import ConvertOptions
from rvc_mlx.config.convert import MAX_SEMITONES
from rvc_mlx.conversion.pipeline import Pipeline, check_options
from rvc_mlx.conversion.source import open_source
from rvc_mlx.evaluation import judges
from rvc_mlx.evaluation.judges import Heard, Judges, Target, Values, average, compare
from rvc_mlx.evaluation.measures import BACKWARDS, MEASURES, UNRELATED, Bounds, Figure
from rvc_mlx.storage import Workspace
from rvc_mlx.voice import Voice

NO_PITCH = "no pitch was found in the sources; give --sources speech or singing"
NO_TARGET = "it needs recordings of the target speaker; give them with --target"
WHY_MISSING = {
    "likeness": NO_TARGET,
    "mel_l1": NO_TARGET,
    "pitch_cents": NO_PITCH,
    "voicing": NO_PITCH,
    "content": "the sources hold too little sound; give --sources speech or singing",
}


@dataclass(frozen=True)
class Trial:
    pipeline: Pipeline
    options: ConvertOptions
    judges: Judges

    def convert(self, audio: Audio, semitones: float) -> Audio:
        rate, options = self.pipeline.voice.sample_rate, self.options.model_copy(update={"pitch": semitones})
        with (
            events.without_progress(),
            open_source("the clip", lambda: [audio.samples], audio.sample_rate) as source,
            self.pipeline.convert(source, options, rate) as converted,
        ):
            return Audio(join(converted.blocks), rate)

    def mel_distance(self, real: Audio, made: Audio) -> Values:
        """At the same loudness, as a recording's level is no part of a voice."""
        config = self.pipeline.voice.audio
        ours, theirs = (resample(x.samples, x.sample_rate, config.sample_rate) for x in (real, made))
        theirs = theirs * (judges.level(ours) / judges.level(theirs))
        pair = Audio(ours, config.sample_rate), Audio(theirs, config.sample_rate)
        return {"mel_l1": judges.mel_distance(*pair, config)}

    def on_source(
        self, source: Audio, unrelated: Heard, target: Target, median_hz: float | None
    ) -> tuple[Values, Values]:
        """The conversion's values, and their floors."""
        heard = self.judges.hear(source)
        semitones = float(np.clip(judges.shift_to(median_hz, heard), -MAX_SEMITONES, MAX_SEMITONES))
        asked = heard.shifted(semitones)
        values = compare(asked, self.judges.hear(self.convert(source, semitones)), target.identity)
        return values, judges.floors(asked, unrelated, target)


def _halves(audio: Audio) -> list[Audio]:
    return [Audio(half, audio.sample_rate) for half in np.array_split(audio.samples, 2)]


def evaluate(
    voice: Voice,
    sources: Sequence[Audio],
    targets: Sequence[Audio],
    options: ConvertOptions,
    workspace: Workspace,
) -> dict[str, Figure]:
    """Every measure, by name. `targets` may be empty. Each source is moved to the target's median pitch."""
    check_options(voice, options)
    if any(np.array_equal(source.samples, target.samples) for source in sources for target in targets):
        events.warn(
            "The same recording is both a source and a target, so the floors are no floors and the "
            "likeness is flattered. Give --sources recordings of someone else."
        )
    # Without its range the voice gives no advice on --pitch, which is chosen here.
    pipeline = Pipeline(replace(voice, pitch_range=None), workspace)
    panel = Judges(
        load_tracker(BUILT_IN, workspace), pipeline.networks.encoder, judges.load_speaker_encoder()
    )
    trial, count = Trial(pipeline, options, panel), len(sources) + len(targets)
    hear = replace(panel, encoder=None).hear
    target = Target.of([hear(clip) for clip in targets])
    if len(targets) == 1:  # A likeness to itself needs two clips.
        halves = Target.of([hear(half) for half in _halves(targets[0])])
        target = replace(halves, median_hz=target.median_hz)
    median_hz = target.median_hz or (voice.pitch_range.median_hz if voice.pitch_range else None)
    other_words = max(targets, key=lambda clip: len(clip.samples) / clip.sample_rate, default=None)
    unrelated = panel.hear(other_words or Audio(sources[0].samples[::-1].copy(), sources[0].sample_rate))
    results = []
    for source in sources:
        results.append(trial.on_source(source, unrelated, target, median_hz if voice.model.use_f0 else None))
        events.progress("Judging clips", len(results), count)
    for index, real in enumerate(targets):
        made, source = trial.convert(real, 0), sources[index % len(sources)]
        results.append((trial.mel_distance(real, made), trial.mel_distance(real, source)))
        events.progress("Judging clips", len(results), count)
    values, floors = map(average, zip(*results, strict=True))
    bounds = Bounds(floors, target.own_likeness, UNRELATED if targets else BACKWARDS)
    return {name: bounds.figure(name, values.get(name), WHY_MISSING[name]) for name in MEASURES}
