# RVC v2 at 48 kHz. Keys left out keep their defaults: see docs/settings.md.
format_version: 1

audio:
  sample_rate: 48000
  hop_samples: 480
  fft_samples: 2048
  mel_bands: 128

model:
  version: v2
  upsample_rates: [12, 10, 2, 2]
  upsample_kernels: [24, 20, 4, 4]

train:
  base: auto
  batch_size: auto
  segment_frames: 36
  learning_rate: 1e-4
