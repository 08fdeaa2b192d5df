# RVC v2 at 40 kHz. Keys left out keep their defaults: see docs/settings.md.
format_version: 1

audio:
  sample_rate: 40000
  hop_samples: 400
  fft_samples: 2048
  mel_bands: 125

model:
  version: v2
  upsample_rates: [10, 10, 2, 2]
  upsample_kernels: [16, 16, 4, 4]

train:
  base: auto
  batch_size: auto
  segment_frames: 32
  learning_rate: 1e-4
