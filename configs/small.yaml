# RVC v2's architecture shrunk to 2.8M parameters, for trials and tests. It trains from scratch on a
# CPU, and converts poorly until about step 1,500.
format_version: 1

audio:
  sample_rate: 16000
  hop_samples: 160
  fft_samples: 1024
  mel_bands: 80

model:
  latent_width: 64
  hidden_width: 64
  ffn_width: 256
  layers: 3
  upsample_rates: [10, 4, 2, 2]
  upsample_kernels: [16, 8, 4, 4]
  decoder_width: 128
  speaker_width: 16

features:
  encoder: wav2vec2
  encoder_layer: 9

train:
  base: none
  discriminator: false
  silence: false # The reference run had none, and each one adds 0.4 to its step's mel L1.
  batch_size: 8
  max_frames: 96
  bucket_frames: 96
  segment_frames: 32
  learning_rate: 1e-3
  warmup_steps: 100
  schedule: cosine
  cosine_steps: 4000
  cosine_floor: 0.1
  validate_every_epochs: 5
  sample_every_epochs: 20
