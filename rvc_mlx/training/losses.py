"""RVC's loss terms, unweighted and in float32."""

import mlx.core as mx

from rvc_mlx.models.discriminator import Maps
from rvc_mlx.models.spectrogram import magnitude, mel_basis
from rvc_mlx.models.synthesizer import Latents

MEL_SCALES = tuple((5 << octave, 32 << octave) for octave in range(7))  # (bands, window)
USUAL_ROOT_MEL = 0.21  # Its RMS in levelled speech.


def total(terms: list[mx.array]) -> mx.array:
    """A chain of additions would be fused into one kernel with more arguments than Metal allows."""
    return mx.stack(terms).sum()


def mel_distance(real: mx.array, fake: mx.array) -> mx.array:
    return mx.abs(real - fake).mean()


def peak_distance(real: mx.array, fake: mx.array) -> mx.array:
    """The RMS gap between the square roots of two mel spectrograms, given as logs (B, T, bands).

    In logs, a faint band counts as much as a formant, and the safest guess is a flat spectrum.
    """
    gaps = (mx.exp(real / 2) - mx.exp(fake / 2)) / USUAL_ROOT_MEL
    return mx.sqrt(mx.square(gaps).mean(axis=(1, 2)) + 1e-8).mean()


def multiscale_mel_distance(real: mx.array, fake: mx.array, sample_rate: int) -> mx.array:
    """Applio's loss on two (B, N) signals: the sum of log10 mel distances at seven resolutions."""

    def mel(wave: mx.array, bands: int, window: int) -> mx.array:
        spectrum = magnitude(
            wave, fft_samples=window, hop_samples=window // 4, epsilon=1e-6, pad_samples=window // 2
        )
        basis = mx.array(mel_basis(sample_rate, window, bands, 0, sample_rate / 2))
        return mx.log10(mx.maximum(spectrum @ basis.T, 1e-5))

    return total([mel_distance(mel(real, *scale), mel(fake, *scale)) for scale in MEL_SCALES])


def kl_divergence(latents: Latents, mask: mx.array, frames: mx.array) -> mx.array:
    """Summed over channels and over the frames under `mask`, then divided by `frames`."""
    distance = mx.square(latents.flowed - latents.prior_mean) * mx.exp(-2 * latents.prior_log_scale)
    terms = latents.prior_log_scale - latents.posterior_log_scale + 0.5 * (distance - 1)
    return (terms * mask).sum(axis=1).sum() / frames


def _logits(maps: Maps) -> list[mx.array]:
    return [critic[-1].astype(mx.float32) for critic in maps]


def discriminator_loss(real_and_fake: Maps, kind: str) -> mx.array:
    """From one pass over a batch whose first half is real and whose second half is generated."""
    terms = []
    for logits in _logits(real_and_fake):
        real, fake = mx.split(logits, 2)
        if kind == "hinge":
            terms.append((mx.maximum(1 - real, 0) + mx.maximum(1 + fake, 0)).mean())
        else:
            terms.append((mx.square(1 - real) + mx.square(fake)).mean())
    return total(terms)


def adversarial_loss(fake: Maps, kind: str) -> mx.array:
    if kind == "hinge":
        return total([mx.maximum(1 - logits, 0).mean() for logits in _logits(fake)])
    return total([mx.square(1 - logits).mean() for logits in _logits(fake)])


def feature_matching_loss(real: Maps, fake: Maps) -> mx.array:
    terms = []
    for real_maps, fake_maps in zip(real, fake, strict=True):
        for wanted, got in zip(real_maps, fake_maps, strict=True):
            gaps = mx.abs(mx.stop_gradient(wanted).astype(mx.float32) - got.astype(mx.float32))
            terms.append(gaps.sum(axis=(0, 1)).sum() / gaps.size)
    return total(terms)
