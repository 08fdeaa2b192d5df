"""A whole recording through a voice. Only one chunk's audio is ever in memory."""

import secrets
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from rvc_mlx import events
from rvc_mlx.analysis import Tracker, load_tracker
from rvc_mlx.audio import Spool, fit_length, resample_blocks
from rvc_mlx.audio.blocks import Blocks
from rvc_mlx.config import FRAMES_PER_SECOND, ConvertOptions
from rvc_mlx.config.convert import scale_notes
from rvc_mlx.conversion import loudness, melody
from rvc_mlx.conversion.chunks import Chunking, crossfade, plan_chunks
from rvc_mlx.conversion.networks import ChunkInput, Networks
from rvc_mlx.conversion.noise import Noise
from rvc_mlx.conversion.pitch_file import curve_for_frames, read_pitch_file
from rvc_mlx.conversion.source import FRAME_SAMPLES, Source, sounding_frames
from rvc_mlx.conversion.tracking import track_pitch
from rvc_mlx.errors import RvcError
from rvc_mlx.storage import Workspace
from rvc_mlx.voice import Voice

MAX_PEAK = 0.99


@dataclass(frozen=True)
class Converted:
    blocks: Blocks
    semitones: float
    """The shift that was made."""


def speaker_number(voice: Voice, speaker: int | str) -> int:
    """A voice that names its speakers has no others: the rest of its table was never trained."""
    names = [unicodedata.normalize("NFC", name) for name in voice.speakers]
    count = len(names) or voice.model.speakers
    if isinstance(speaker, int) and speaker < count:
        return speaker
    if (name := unicodedata.normalize("NFC", str(speaker))) in names:
        return names.index(name)
    choices = ", ".join(f"{number} ({name})" for number, name in enumerate(names)) or f"0 to {count - 1}"
    raise RvcError(f"{voice.name} has no speaker {speaker!r}. Give --speaker {choices}.")


def check_options(voice: Voice, options: ConvertOptions) -> None:
    """Refuse what this voice can't do, before any network is loaded."""
    speaker_number(voice, options.speaker)
    if voice.model.use_f0 and isinstance(options.pitch, str) and voice.pitch_range is None:
        raise RvcError(
            f"--pitch {options.pitch} needs the voice's own pitch, which {voice.name} does not record. "
            "Give --pitch a number of semitones; `rvc-mlx pitch` shows a recording's median."
        )
    if not voice.model.use_f0 and (options.pitch or options.snap or options.f0_file):
        events.warn(
            f"{voice.name} was trained without pitch, so --pitch, --snap and --f0-file can't steer it."
        )


class Pipeline:
    def __init__(self, voice: Voice, workspace: Workspace, chunking: Chunking | None = None) -> None:
        self.voice = voice
        self._workspace = workspace
        self._chunking = chunking or Chunking()
        self.networks = Networks(voice, workspace)
        self._trackers: dict[str, Tracker] = {}

    def tracker(self, options: ConvertOptions) -> Tracker | None:
        """The tracker that these options need, if any, loaded once."""
        if options.f0_file or not (self.voice.model.use_f0 or options.pass_unvoiced):
            return None
        if options.f0 not in self._trackers:
            self._trackers[options.f0] = load_tracker(options.f0, self._workspace)
        return self._trackers[options.f0]

    def output_rate(self, source: Source, options: ConvertOptions) -> int:
        if isinstance(options.sample_rate, int):
            return options.sample_rate
        return source.original_rate if options.sample_rate == "source" else self.voice.audio.sample_rate

    def _source_pitch(self, source: Source, sounding: np.ndarray, options: ConvertOptions) -> np.ndarray:
        if options.f0_file:
            return curve_for_frames(read_pitch_file(options.f0_file), source.frames, options.f0_file)
        tracker = self.tracker(options)
        return track_pitch(source, tracker, sounding) if tracker else np.zeros(source.frames)

    def _sung_pitch(self, name: str, f0_hz: np.ndarray, options: ConvertOptions) -> tuple[np.ndarray, float]:
        """The curve for the voice, and the semitones by which it was shifted."""
        if not self.voice.model.use_f0:
            return f0_hz, 0
        steps, trained = options.pitch, self.voice.pitch_range
        if isinstance(steps, str):
            assert trained, "check_options refuses this"
            steps = melody.matching_shift(f0_hz, trained, whole_octaves=steps == "auto-octave")
            events.info(f"Shifting {name} by {steps:+g} semitones.")
        f0_hz = melody.shift(f0_hz, steps)
        if options.snap:
            f0_hz = melody.snap(f0_hz, scale_notes(options.snap))
        if trained:
            melody.warn_outside_range(name, f0_hz, steps, trained)
        return melody.fill_unvoiced(f0_hz) if options.fill_unvoiced else f0_hz, steps

    def _pieces(
        self, source: Source, f0_hz: np.ndarray, unvoiced: np.ndarray, options: ConvertOptions
    ) -> Iterator[np.ndarray]:
        """Each chunk's audio. Noise and phase run on through the cuts, so that neighbours agree."""
        context, speaker = self._chunking.context, speaker_number(self.voice, options.speaker)
        margins = (context, context + self._chunking.multiple)
        f0_hz, unvoiced = (
            np.pad(track, margins, "reflect") for track in (f0_hz.astype(np.float32), unvoiced)
        )
        seed = secrets.randbits(64) if options.seed is None else options.seed
        noise = Noise(seed, self.voice.model.latent_width, self.voice.audio.hop_samples)
        for chunk in plan_chunks(source.signal, self._chunking):
            first, count = chunk.first_frame, len(chunk.heard) // FRAME_SAMPLES
            before, inside = slice(first + context), slice(first + context, first + context + count)
            chunk_input = ChunkInput(
                source.signal.read(chunk.heard.start, chunk.heard.stop),
                f0_hz[inside],
                unvoiced[inside],
                *noise.for_frames(range(first, first + count)),
                keep=slice(chunk.kept.start - first, chunk.kept.stop - first),
                phase=float(f0_hz[before].sum(dtype=np.float64)) / FRAMES_PER_SECOND % 1,
            )
            yield self.networks.convert_chunk(chunk_input, speaker, options)
            seconds = min(chunk.kept.stop / FRAMES_PER_SECOND, source.seconds)
            events.progress("Converting, seconds", seconds, source.seconds, source.name)

    @contextmanager
    def convert(self, source: Source, options: ConvertOptions, rate: int) -> Iterator[Converted]:
        """The result at `rate`, exactly as long as the source. Its blocks can be read inside the `with`."""
        own_rate, hop = self.voice.audio.sample_rate, self.voice.audio.hop_samples
        sounding = sounding_frames(source, options.silence_db)
        source_hz = self._source_pitch(source, sounding, options)
        sung_hz, semitones = self._sung_pitch(source.name, source_hz, options)
        joined = crossfade(
            self._pieces(source, sung_hz, source_hz == 0, options), 2 * self._chunking.overlap * hop
        )
        with ExitStack() as spools:
            raw = spools.enter_context(Spool(fit_length(joined, source.length_at(own_rate))))
            blocks = loudness.mix_loudness(source.signal, raw, own_rate, options.rms_mix)
            if options.pass_unvoiced:
                shares = options.pass_unvoiced * (source_hz == 0)
                blocks = loudness.pass_through(blocks, source.original_at(own_rate), shares, hop)
            blocks = resample_blocks(loudness.keep_silence(blocks, sounding, hop), own_rate, rate)
            final = spools.enter_context(Spool(fit_length(blocks, source.length_at(rate))))
            gain = MAX_PEAK / max(final.peak, MAX_PEAK)
            yield Converted((block * gain for block in final.blocks()), semitones)
