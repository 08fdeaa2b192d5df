"""One audio file to clips. The filtered signal waits in a temporary file, so length costs no memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from rvc_mlx.audio import AudioReader, Spool, high_pass, resample_blocks
from rvc_mlx.dataset import slicer
from rvc_mlx.dataset.quality import Meter
from rvc_mlx.dataset.record import Clip, Quality, Source
from rvc_mlx.errors import RvcError

MIN_CLIP_SECONDS = 0.2
MAX_PEAK = 2.5
MIN_VOICE_OVER_NOISE_DB = 20
USUAL_PEAK_LEVEL_DB, FAINTEST_VOICE_DB = -30, -75
NOT_FINITE = "It holds NaN or infinite samples. Export it again."
SILENT, TOO_SHORT, TOO_LOUD = "silence", "too short", "too loud"
_NOTHING_KEPT = {
    SILENT: f"It is silent, or never rises above {slicer.SILENCE_DB} dBFS. If it is only quiet, turn it up.",
    TOO_SHORT: f"It is too short: under {MIN_CLIP_SECONDS} s of sound. Join it to other recordings.",
    TOO_LOUD: f"It is too loud: over {MAX_PEAK} times full scale. Turn it down.",
}

Keep = Callable[[int, np.ndarray, float], Clip]
"""Takes a clip's number, its samples, and the share of the recording that lies before it."""


class _Undecodable(RvcError):
    """Tells a fault of one recording from a fault of ours, such as a full disk, which must end the run."""


def _decoded(reader: AudioReader) -> Iterator[np.ndarray]:
    try:
        yield from reader.blocks()
    except RvcError as error:
        raise _Undecodable(str(error)) from error


def skipped(source: Source, path: Path, error: RvcError) -> Source:
    return source.model_copy(update={"skipped": str(error).replace(str(path), "It", 1)})


def _fault(clip: np.ndarray, level: np.ndarray, rate: int) -> str | None:
    peak = np.abs(clip).max()
    if level.max() < slicer.SILENCE or peak == 0:
        return SILENT
    if len(clip) < MIN_CLIP_SECONDS * rate:
        return TOO_SHORT
    return None if peak <= MAX_PEAK else TOO_LOUD


def _makeup_gain(level: np.ndarray, quality: Quality) -> float:
    """What lifts a clean voice that was recorded far too low clear of the threshold of silence; else 1."""
    voice_db, floor_db = quality.voice_level_db, quality.noise_floor_db
    is_clean = floor_db is not None and voice_db - floor_db >= MIN_VOICE_OVER_NOISE_DB
    if not is_clean or voice_db < FAINTEST_VOICE_DB or level.max() > 10 ** (USUAL_PEAK_LEVEL_DB / 20):
        return 1
    return max(10 ** ((slicer.SILENCE_DB + MIN_VOICE_OVER_NOISE_DB - voice_db) / 20), 1)


def _cut(signal: Spool, rate: int, quality: Quality, keep: Keep) -> tuple[list[Clip], Counter[str | None]]:
    """The clips kept, and the samples of the signal by why they were dropped (None: they were not)."""
    hop = slicer.level_hop(rate)
    level = slicer.levels(signal.blocks(), hop)
    level *= _makeup_gain(level, quality)  # Only for finding silence: each clip is levelled by itself.
    clips: list[Clip] = []
    fates: Counter[str | None] = Counter()
    counted_to = 0
    for piece in slicer.pieces(level, hop, len(signal)):
        for start, stop in slicer.clips(piece, rate):
            samples = signal.read(start, stop)
            fault = _fault(samples, level[start // hop : stop // hop + 1], rate)
            fates[fault] += stop - max(start, counted_to)
            counted_to = stop
            if fault is None:
                clips.append(keep(len(clips), slicer.even_level(samples), start / len(signal)))
    fates[SILENT] += len(signal) - fates.total()
    return clips, fates


def cut_recording(path: Path, source: Source, rate: int, keep: Keep) -> Source:
    """Hand each clip of the file to `keep`, and return `source` with what became of it."""
    try:
        reader = AudioReader(path)
    except RvcError as error:
        return skipped(source, path, error)
    facts, meter = reader.facts, Meter(reader.facts.sample_rate)
    try:
        signal = Spool(
            high_pass(resample_blocks(meter.watch(_decoded(reader)), facts.sample_rate, rate), rate)
        )
    except _Undecodable as error:
        return skipped(source, path, error)
    seconds = round(facts.seconds, 3)
    with signal:
        if facts.non_finite_samples:
            return source.model_copy(
                update={"seconds": seconds, "dropped_seconds": {"damaged": seconds}, "skipped": NOT_FINITE}
            )
        quality = meter.quality(facts)
        clips, fates = _cut(signal, rate, quality, keep)
    reason = next((fault for fault in (TOO_LOUD, TOO_SHORT) if fates[fault]), SILENT)
    outcome = {
        "seconds": seconds,
        "kept_seconds": round(fates[None] / rate, 3),
        "dropped_seconds": {
            fault: round(count / rate, 3) for fault, count in fates.items() if fault and count
        },
        "skipped": None if clips else _NOTHING_KEPT[reason],
        "damage": facts.damage(),
        "quality": quality,
        "clips": tuple(clips),
    }
    return source.model_copy(update=outcome)
