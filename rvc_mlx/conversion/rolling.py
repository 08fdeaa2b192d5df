"""One block after another through a voice, from 16 kHz to the voice's rate."""

import secrets

import numpy as np

from rvc_mlx.config import FRAMES_PER_SECOND, ConvertOptions, PitchRange
from rvc_mlx.config.convert import scale_notes
from rvc_mlx.conversion import joining, melody
from rvc_mlx.conversion.networks import ChunkInput
from rvc_mlx.conversion.noise import Noise
from rvc_mlx.conversion.pipeline import Pipeline, speaker_number
from rvc_mlx.conversion.source import FRAME_SAMPLES
from rvc_mlx.conversion.timing import Timing
from rvc_mlx.models.content_stream import OVERHANG_SAMPLES, ContentStream

SETTLING_FRAMES = 30  # Features are revised until they have heard this much of what follows them.
PITCH_CONTEXT_FRAMES = 24
MEDIAN_FRAMES = 3000


def _rolled(history: np.ndarray, by: int, newest: np.ndarray) -> np.ndarray:
    """`history` moved on `by` rows, and ending in `newest`, which has at least as many."""
    return np.concatenate([history[by : len(history) + by - len(newest)], newest], dtype=history.dtype)


class PitchMatcher:
    """The shift for `auto` and `auto-octave`, from the last half minute of voiced sound."""

    def __init__(self) -> None:
        self._voiced_hz = np.zeros(0)
        self._octaves = 0

    def hear(self, f0_hz: np.ndarray) -> None:
        self._voiced_hz = np.concatenate([self._voiced_hz, f0_hz[f0_hz > 0]])[-MEDIAN_FRAMES:]

    def shift(self, ahead_hz: np.ndarray, voice: PitchRange, *, whole_octaves: bool) -> float:
        steps = melody.matching_shift(np.concatenate([self._voiced_hz, ahead_hz]), voice)
        # A median near the half octave would otherwise throw the voice up and down.
        if abs(steps / 12 - self._octaves) > (0.7 if len(self._voiced_hz) > FRAMES_PER_SECOND else 0.5):
            self._octaves = round(steps / 12)
        return 12 * self._octaves if whole_octaves else steps


class Rolling:
    """Every track covers the window: the context, the block, and the look-ahead."""

    def __init__(self, pipeline: Pipeline, options: ConvertOptions, timing: Timing) -> None:
        voice, encoder = pipeline.voice, pipeline.networks.encoder
        hop = voice.audio.hop_samples
        self.options = options
        self.semitones = 0.0
        self._voice, self._networks, self._timing = voice, pipeline.networks, timing
        self._tracker = pipeline.tracker(options)
        self._speaker = speaker_number(voice, options.speaker)
        self._encoder = ContentStream(
            encoder.network,
            unit_variance=encoder.unit_variance,
            new_frames=timing.block // 2,
            open_frames=max(timing.lookahead, SETTLING_FRAMES) // 2,
        )
        seed = secrets.randbits(64) if options.seed is None else options.seed
        self._noise = Noise(seed, voice.model.latent_width, hop)
        self._matcher = PitchMatcher()
        self._sola = joining.Sola(timing.block * hop, timing.overlap * hop, timing.search * hop)
        self._samples = np.zeros(timing.window * FRAME_SAMPLES + OVERHANG_SAMPLES, np.float32)
        self._content = np.zeros((timing.window // 2, voice.model.content_width), np.float32)
        self._source_hz, self._sung_hz = np.zeros((2, timing.window), np.float32)
        self._first_frame = -timing.window
        self._phase = 0.0

    def _sung(self, source_hz: np.ndarray) -> np.ndarray:
        steps, timing = self.options.pitch, self._timing
        self._matcher.hear(source_hz[timing.context :][: timing.block])
        if isinstance(steps, str):
            assert self._voice.pitch_range, "check_options refuses this"
            ahead_hz = source_hz[-timing.lookahead :]
            steps = self._matcher.shift(ahead_hz, self._voice.pitch_range, whole_octaves=steps != "auto")
        self.semitones = steps
        f0_hz = melody.shift(source_hz, steps)
        if self.options.snap:
            f0_hz = melody.snap(f0_hz, scale_notes(self.options.snap))
        return melody.fill_unvoiced(f0_hz) if self.options.fill_unvoiced else f0_hz

    def _follow_pitch(self, sounding: np.ndarray) -> None:
        """Frames already heard keep their pitch, so both sides of a crossfade have the same sine."""
        if self._tracker is None:
            return
        timing = self._timing
        unsung = timing.block + timing.lookahead - timing.overlap
        heard = timing.block + timing.lookahead + PITCH_CONTEXT_FRAMES
        tracked = self._tracker(self._samples[(timing.window - heard) * FRAME_SAMPLES :])[:heard]
        self._source_hz = _rolled(self._source_hz, timing.block, tracked[-unsung:] * sounding[-unsung:])
        passed = float(self._sung_hz[: timing.block].sum(dtype=np.float64)) / FRAMES_PER_SECOND
        self._phase = (self._phase + passed) % 1
        self._sung_hz = _rolled(self._sung_hz, timing.block, self._sung(self._source_hz)[-unsung:])

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """A block and `OVERHANG_SAMPLES` of the next, to the block that lies `lookahead` frames earlier."""
        timing = self._timing
        self._first_frame += timing.block
        self._samples = _rolled(self._samples, timing.block * FRAME_SAMPLES, samples)
        self._content = _rolled(self._content, timing.block // 2, self._encoder(samples))
        levels = joining.frame_levels(self._samples[:-OVERHANG_SAMPLES], FRAME_SAMPLES)
        opened = joining.gate(levels, self.options.silence_db)
        self._follow_pitch(opened)
        wanted_until = timing.context + timing.block + timing.overlap + timing.search
        keep = slice(
            timing.context - joining.MARGIN_FRAMES, min(wanted_until + joining.MARGIN_FRAMES, timing.window)
        )
        chunk = ChunkInput(
            self._samples,
            self._sung_hz,
            self._source_hz == 0,
            *self._noise.for_frames(range(self._first_frame, self._first_frame + timing.window)),
            keep=keep,
            phase=self._phase,
            content=self._content,
        )
        converted = self._networks.convert_chunk(chunk, self._speaker, self.options)
        converted = joining.set_level(converted, levels[keep], opened[keep], self.options.rms_mix)
        return self._sola(converted[joining.MARGIN_FRAMES * self._voice.audio.hop_samples :])
