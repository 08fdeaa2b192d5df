"""Clips to one padded batch, in NumPy so that a background thread can do it."""

from collections.abc import Sequence
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from rvc_mlx.config import Config, TrainConfig
from rvc_mlx.models.spectrogram import spectrogram_margins
from rvc_mlx.models.synthesizer import pitch_bins
from rvc_mlx.training.objective import Batch

HostBatch = dict[str, np.ndarray]  # The fields of a Batch.


class Clip(NamedTuple):
    wave: np.ndarray  # (T*hop,)
    content: np.ndarray  # (T, width)
    f0_hz: np.ndarray  # (T,)
    speaker: int


def _random_run(rng: np.random.Generator, longest: int, size: int) -> slice:
    length = rng.integers(min(longest, size) + 1)
    start = rng.integers(size - length + 1)
    return slice(start, start + length)


def _augment(wave: np.ndarray, content: np.ndarray, rng: np.random.Generator, settings: TrainConfig) -> None:
    """Change both arrays in place. With everything off, they stay as they are."""
    content[_random_run(rng, settings.time_mask_frames, len(content))] = 0
    content[:, _random_run(rng, settings.channel_mask_width, content.shape[1])] = 0
    gain = 10 ** (rng.uniform(-1, 1) * settings.gain_db / 20)
    headroom = 1 / max(np.abs(wave).max(), 1e-9)
    wave *= min(gain, max(headroom, 1))


def _row(clip: Clip, rng: np.random.Generator, length: int, config: Config) -> HostBatch:
    hop, segment = config.audio.hop_samples, config.train.segment_frames
    margins = spectrogram_margins(config.audio)
    frames = min(len(clip.content), length)
    first = rng.integers(len(clip.content) - frames + 1)
    content = clip.content[first : first + frames].astype(np.float32)
    f0_hz = clip.f0_hz[first : first + frames].astype(np.float32)
    # Margins come from the clip itself, mirrored at its true ends, so that the spectrogram is the
    # one of the whole clip whatever the crop and the padding.
    wave = np.pad(clip.wave, margins, "reflect")[first * hop : (first + frames) * hop + sum(margins)]
    drawn: HostBatch = {
        "segment_start": np.array(rng.integers(max(frames - segment, 0) + 1), np.int32),
        "posterior_noise": rng.standard_normal((length, config.model.latent_width), np.float32),
        "source_noise": rng.standard_normal(segment * hop, np.float32),
    }
    _augment(wave, content, rng, config.train)
    padding = length - frames
    return drawn | {
        "content": np.pad(content, [(0, padding), (0, 0)]),
        "f0_hz": np.pad(f0_hz, (0, padding)),
        "pitch_bins": np.pad(pitch_bins(f0_hz), (0, padding)),
        "wave": np.pad(wave, (0, padding * hop)),
        "frames": np.array(frames, np.int32),
        "speaker": np.array(clip.speaker, np.int32),
    }


def assemble(
    clips: Sequence[Clip], rngs: Sequence[np.random.Generator], length: int, kl_frames: float, config: Config
) -> HostBatch:
    """Crop or pad each clip to `length` frames, drawing all its chance from its own generator."""
    rows = [_row(clip, rng, length, config) for clip, rng in zip(clips, rngs, strict=True)]
    stacked = {field: np.stack([row[field] for row in rows]) for field in rows[0]}
    return stacked | {"kl_frames": np.array(kl_frames, np.float32)}


def to_device(batch: HostBatch) -> Batch:
    return Batch(**{field: mx.array(values) for field, values in batch.items()})
