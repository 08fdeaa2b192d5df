"""What is minimised: a batch through both networks to weighted losses."""

from typing import NamedTuple

import mlx.core as mx

from rvc_mlx.config import Config
from rvc_mlx.models.discriminator import Discriminator
from rvc_mlx.models.spectrogram import linear_spectrogram, log_mel, padded_spectrogram, spectrogram_margins
from rvc_mlx.models.synthesizer import Synthesizer
from rvc_mlx.training import losses
from rvc_mlx.training.gradients import Tree
from rvc_mlx.training.learner import bind

Losses = dict[str, mx.array]  # By their column in metrics.csv.

MULTISCALE_SHARE = 1 / 3  # Applio's: it brings the sum of seven scales near the size of the plain loss.


class Batch(NamedTuple):
    """T is one of a few bucket lengths. All chance is drawn here, so a step is a pure function."""

    content: mx.array  # (B, T, width)
    f0_hz: mx.array  # (B, T), 0 where unvoiced
    pitch_bins: mx.array  # (B, T)
    wave: mx.array  # (B, T*hop), between the spectrogram's margins
    frames: mx.array  # (B,) true lengths
    speaker: mx.array  # (B,)
    segment_start: mx.array  # (B,) first frame to decode
    posterior_noise: mx.array  # (B, T, latent)
    source_noise: mx.array  # (B, segment*hop)
    kl_frames: mx.array  # () true frames per batch, averaged over all the batches that make up the step


class Generated(NamedTuple):
    real: mx.array  # (B, segment*hop)
    fake: mx.array
    losses: Losses


class Objective:
    """The networks here are structure only: each call binds the weights that it is given."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.generator = Synthesizer(config.model, posterior_bins=config.audio.spectrogram_bins)
        self.discriminator = Discriminator(config.model.version)
        self._dtype = getattr(mx, config.train.precision)

    def _latents(
        self, batch: Batch, spectrogram: mx.array, mask: mx.array, speaker: mx.array
    ) -> tuple[mx.array, Losses]:
        """What the decoder is given, (B, T, latent), and the loss that ties that to the content, if any."""
        content, bins, noise = batch.content, batch.pitch_bins, batch.posterior_noise
        if self.config.train.latents == "prior":
            return self.generator.predict(content, bins, mask, speaker, noise), {}
        latents = self.generator.encode(content, bins, spectrogram, mask, speaker, noise)
        kl = losses.kl_divergence(latents, mask, batch.kl_frames)
        return latents.posterior, {"loss_kl": self.config.train.kl_weight * kl}

    def generate(self, weights: Tree, batch: Batch) -> Generated:
        """The generator's one forward pass, with the losses that need no discriminator."""
        bind(self.generator, weights)
        audio, train = self.config.audio, self.config.train
        length = batch.content.shape[1]
        chosen = (batch.segment_start[:, None] + mx.arange(train.segment_frames))[..., None]

        def segment(by_frame: mx.array) -> mx.array:
            return mx.take_along_axis(by_frame, chosen, axis=1)

        mask = (mx.arange(length) < batch.frames[:, None])[..., None].astype(self._dtype)
        speaker = self.generator.speakers(batch.speaker[:, None]).astype(self._dtype)
        spectrogram = padded_spectrogram(batch.wave, audio)
        latent, latent_losses = self._latents(batch, spectrogram, mask, speaker)
        decoder = self.generator.decoder
        excited = decoder.excite(segment(batch.f0_hz[..., None]).squeeze(2), batch.source_noise)
        fake = decoder(segment(latent), excited, speaker)
        wave = batch.wave[:, spectrogram_margins(audio)[0] :][:, : length * audio.hop_samples]
        real = segment(mx.unflatten(wave, 1, (length, -1))).flatten(1)
        if train.mel_loss == "multiscale_mel":
            mel = MULTISCALE_SHARE * losses.multiscale_mel_distance(real, fake, audio.sample_rate)
        else:
            mels = log_mel(segment(spectrogram), audio), log_mel(linear_spectrogram(fake, audio), audio)
            mel = losses.mel_distance(*mels)
            if train.mel_loss == "peaked_mel":
                mel = mel + losses.peak_distance(*mels)
        return Generated(real, fake, {"loss_mel": train.mel_weight * mel} | latent_losses)

    def discriminate(self, weights: Tree, generated: Generated) -> Losses:
        """The discriminator's own loss. No gradient reaches the generator."""
        bind(self.discriminator, weights)
        both = mx.stop_gradient(mx.concatenate([generated.real, generated.fake])).astype(self._dtype)
        kind = self.config.train.adversarial_loss
        return {"loss_disc": losses.discriminator_loss(self.discriminator(both), kind)}

    def criticise(self, weights: Tree, generated: Generated) -> Losses:
        """The generator's losses under a discriminator."""
        return self.judge(weights, generated)[1]

    def judge(self, weights: Tree, generated: Generated) -> tuple[Losses, Losses]:
        """The discriminator's own loss and the generator's, from the same feature maps."""
        bind(self.discriminator, weights)
        train = self.config.train
        real, fake = self.discriminator.each([wave.astype(self._dtype) for wave in generated[:2]])
        logits = [[mx.concatenate([first[-1], second[-1]])] for first, second in zip(real, fake, strict=True)]
        return {"loss_disc": losses.discriminator_loss(logits, train.adversarial_loss)}, {
            "loss_fm": train.fm_weight * losses.feature_matching_loss(real, fake),
            "loss_adv": train.adv_weight * losses.adversarial_loss(fake, train.adversarial_loss),
        }
