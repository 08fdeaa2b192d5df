format_version: 1
audio:
  sample_rate: 16000
  hop_samples: 160
  fft_samples: 256
  mel_bands: 32
  magnitude_epsilon: 2.0e-07
  mel_floor: 2.0e-06
model:
  version: v2
  use_f0: true
  latent_width: 2
  hidden_width: 2
  ffn_width: 2
  heads: 1
  layers: 1
  ffn_kernel: 3
  resblock: 1
  resblock_kernels:
  - 3
  resblock_dilations:
  - - 1
    - 3
  upsample_rates:
  - 16
  - 10
  upsample_kernels:
  - 32
  - 20
  decoder_width: 4
  speakers: 2
  speaker_width: 1
features:
  encoder: auto
  encoder_layer: 1
  f0: auto
train:
  max_steps: 2
  max_epochs: null
  seed: 1234
  deterministic: false
  limit: null
  base: none
  start_from: null
  batch_size: 2
  accumulate: 1
  segment_frames: 8
  max_frames: 60
  bucket_frames: 60
  learning_rate: 0.002
  learning_rate_d: null
  betas:
  - 0.8
  - 0.99
  adam_epsilon: 1.0e-09
  weight_decay: 0.01
  schedule: exponential
  warmup_steps: 0
  epoch_decay: 0.999875
  cosine_steps: null
  cosine_floor: 0.1
  milestones: []
  milestone_decay: 0.5
  freeze: []
  discriminator: true
  opening_steps: 0
  mel_loss: mel
  adversarial_loss: least_squares
  mel_weight: 45.0
  kl_weight: 1.0
  fm_weight: 2.0
  adv_weight: 1.0
  time_mask_frames: 0
  channel_mask_width: 0
  gain_db: 0.0
  clip_nan: 0.0
  clip_inf: 1000.0
  clip_value: 1000.0
  clip_norm: 100000.0
  max_bad_steps: 12
  max_unreadable: 10
  precision: float32
  loss_scale: 128.0
  loss_scale_growth_steps: 1000
  save_every_steps: null
  save_every_epochs: null
  save_every_minutes: 10.0
  keep_checkpoints: 3
  holdout: 0.03
  validate_every_steps: null
  validate_every_epochs: null
  sample_every_steps: null
  sample_every_epochs: null
  trackers: []
  keep_awake: true
  cache_limit_gb: 2.0
  watchdog_restarts: 5
