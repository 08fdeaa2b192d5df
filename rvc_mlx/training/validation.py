"""Run clips through the inference path, with the same noise every time."""

from typing import NamedTuple

import mlx.core as mx
import numpy as np

from rvc_mlx.audio import Audio
from rvc_mlx.config import AudioConfig, Config
from rvc_mlx.dataset import Arrays
from rvc_mlx.evaluation.judges import mel_distance
from rvc_mlx.models.spectrogram import linear_spectrogram
from rvc_mlx.models.synthesizer import Synthesizer
from rvc_mlx.training.plan import Purpose, generator_for

SILENT_LEVEL = 0.02  # Of the recording's level: 34 dB below it.
STEADY_MOVEMENT = 0.1  # Of how much the recording's spectrum moves over time.
TONE_SHARE = 0.9  # Of the energy, within five bins.


class Preview(NamedTuple):
    real: Audio
    generated: Audio
    mel_l1: float


def _spectrogram(audio: Audio, config: AudioConfig) -> mx.array:
    return linear_spectrogram(mx.array(audio.samples)[None], config)[0]


def preview(generator: Synthesizer, clip: Arrays, speaker: int, index: int, config: Config) -> Preview:
    """`index` picks the noise. The generator's NaN, if any, is returned as silence."""
    wave, content, f0_hz = clip
    rng = generator_for(0, Purpose.VALIDATION, index)
    prior_noise = rng.standard_normal((len(content), config.model.latent_width), np.float32)
    samples = generator.synthesize(content, f0_hz, speaker, prior_noise, rng.standard_normal(len(wave)))
    real, generated = (Audio(x, config.audio.sample_rate) for x in (wave, np.nan_to_num(samples).clip(-1, 1)))
    return Preview(real, generated, mel_distance(real, generated, config.audio))


def _tone_share(audio: Audio, config: AudioConfig) -> float:
    centred = Audio(audio.samples - audio.samples.mean(), audio.sample_rate)
    energy = np.square(np.array(_spectrogram(centred, config))).sum(axis=0)
    return float(np.convolve(energy, np.ones(5)).max() / energy.sum())


def _movement(audio: Audio, config: AudioConfig) -> float:
    """How much the loudness changes over the clip, leaving out the mirrored ends."""
    loudness = np.log(np.array(_spectrogram(audio, config)).sum(axis=1))
    return float(np.subtract(*np.percentile(loudness, [90, 10])))


def collapse(preview: Preview, config: AudioConfig) -> str | None:
    """What the generator gives in place of a voice, if it has collapsed."""
    real, generated = preview.real, preview.generated
    if generated.samples.std() < SILENT_LEVEL * real.samples.std():
        return "silence"
    steady = _movement(generated, config) < STEADY_MOVEMENT * _movement(real, config)
    if steady or _tone_share(generated, config) > TONE_SHARE > 1.25 * _tone_share(real, config):
        return "a steady tone"
    return None
