"""The sections of a config that trains in an instant."""

TINY_NETWORK_YAML = """
audio: {sample_rate: 16000, hop_samples: 160, fft_samples: 512, mel_bands: 32}
model:
  {latent_width: 8, hidden_width: 8, ffn_width: 8, layers: 1, resblock_kernels: [3], speakers: 2,
   resblock_dilations: [[1, 3]], upsample_rates: [16, 10], upsample_kernels: [32, 20], decoder_width: 32,
   speaker_width: 4}
"""
