"""Time a full-size training step of ours and of the PyTorch peer, turn about on the same cores.

    python tools/benchmark.py --peer-python .venv-peer/bin/python

Each side is a process of its own that takes one step per line on its stdin. The model is v2 at
40 kHz in float32, with the discriminator, on the same random batch of 3.7 s clips.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

FRAMES, HOP_SAMPLES, SEGMENT_FRAMES = 368, 400, 32
WARM_UP_STEPS = 2


def random_clips(batch_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    content = rng.standard_normal((batch_size, FRAMES, 768), np.float32)
    f0_hz = rng.uniform(100, 300, (batch_size, FRAMES)).astype(np.float32)
    return content, f0_hz, 0.1 * rng.standard_normal((batch_size, FRAMES * HOP_SAMPLES), np.float32)


def our_step(batch_size: int) -> Callable[[], float]:
    from rvc_mlx.config import load_config  # Before MLX, for the fast BLAS.
    from rvc_mlx.training.batches import Clip, assemble, to_device
    from rvc_mlx.training.state import random_learners
    from rvc_mlx.training.step import Controls, Stepper

    import mlx.core as mx  # isort: skip

    config = load_config("40k.yaml")
    stepper, learners = Stepper(config), random_learners(config)
    controls = Controls(mx.array(1e-4), mx.array(1e-4), mx.array(1.0))
    clips = [
        Clip(wave, content, f0_hz, 0) for content, f0_hz, wave in zip(*random_clips(batch_size), strict=True)
    ]
    rng = np.random.default_rng(0)

    def step() -> float:
        batch = to_device(assemble(clips, [rng] * batch_size, FRAMES, FRAMES * batch_size, config))
        readings = stepper(learners, [batch], controls, True)
        mx.eval(learners, readings)
        return readings.losses["loss_mel"].item()

    return step


def peer_step(batch_size: int) -> Callable[[], float]:
    import torch
    from rvc_next.engine.models import commons, synthesizer
    from rvc_next.engine.train import losses, mel

    shape = (1025, SEGMENT_FRAMES, 192, 192, 768, 2, 6, 3, 0, "1", [3, 7, 11], [[1, 3, 5]] * 3)
    generator = synthesizer.SynthesizerTrnMs768NSFsid(
        *shape, [10, 10, 2, 2], 512, [16, 16, 4, 4], 109, 256, 40000, is_half=False
    )
    critic = synthesizer.MultiPeriodDiscriminatorV2(use_spectral_norm=False)
    adam_g, adam_d = (torch.optim.AdamW(n.parameters(), 1e-4, (0.8, 0.99), 1e-9) for n in (generator, critic))
    content, f0_hz, wave = map(torch.from_numpy, random_clips(batch_size))
    lengths, speakers = torch.full((batch_size,), FRAMES), torch.zeros(batch_size, dtype=torch.long)
    bins = (f0_hz / 4).long()
    spectrogram = mel.spectrogram_torch(wave, 2048, 40000, HOP_SAMPLES, 2048)  # RVC caches this.

    def update(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def step() -> float:
        fake, starts, _, mask, latents = generator(
            content, lengths, bins, f0_hz, spectrogram, lengths, speakers
        )
        _, flowed, prior_mean, prior_log_scale, _, log_scale = latents
        real = commons.slice_segments(wave[:, None], starts * HOP_SAMPLES, SEGMENT_FRAMES * HOP_SAMPLES)
        update(adam_d, losses.discriminator_loss(*critic(real, fake.detach())[:2])[0])
        _, logits, real_maps, fake_maps = critic(real, fake)
        whole_mel = mel.spec_to_mel_torch(spectrogram, 2048, 125, 40000, 0, None)
        fake_mel = mel.mel_spectrogram_torch(fake[:, 0], 2048, 125, 40000, HOP_SAMPLES, 2048, 0, None)
        loss_mel = 45 * (commons.slice_segments(whole_mel, starts, SEGMENT_FRAMES) - fake_mel).abs().mean()
        loss_kl = losses.kl_loss(flowed, log_scale, prior_mean, prior_log_scale, mask)
        adversarial = losses.generator_loss(logits)[0] + losses.feature_loss(real_maps, fake_maps)
        update(adam_g, adversarial + loss_mel + loss_kl)
        return loss_mel.item()

    return step


def serve(step: Callable[[], float]) -> None:
    for _ in sys.stdin:
        started = time.perf_counter()
        if not np.isfinite(step()):
            sys.exit("The loss is not finite.")
        seconds = time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(json.dumps([seconds, peak]), flush=True)


def compare(pythons: dict[str, str], batch_size: int, steps: int) -> dict[str, object]:
    # These two pin OpenBLAS to older kernels on some hosts, which would handicap one side only.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    workers = {
        side: subprocess.Popen([python, __file__, "--serve", side, "--batch-size", str(batch_size)], **pipes)
        for side, python in pythons.items()
    }
    readings = {side: [] for side in workers}
    for _ in range(WARM_UP_STEPS + steps):
        for side, worker in workers.items():
            print(file=worker.stdin, flush=True)
            readings[side].append(json.loads(worker.stdout.readline() or sys.exit(f"{side} failed.")))
    result = {}
    for side, worker in workers.items():
        worker.communicate()
        seconds = [reading[0] for reading in readings[side][WARM_UP_STEPS:]]
        result[side] = {
            "median_seconds": round(statistics.median(seconds), 2),
            "range_seconds": [round(min(seconds), 2), round(max(seconds), 2)],
            "peak_gb": round(readings[side][-1][1] / 1e9, 2),
        }
    for ratio, figure in (("time_ratio", "median_seconds"), ("memory_ratio", "peak_gb")):
        result[ratio] = round(result["ours"][figure] / result["peer"][figure], 2)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer-python", default=".venv-peer/bin/python")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--serve", choices=["ours", "peer"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve({"ours": our_step, "peer": peer_step}[arguments.serve](arguments.batch_size))
    else:
        sides = {"ours": sys.executable, "peer": arguments.peer_python}
        print(json.dumps(compare(sides, arguments.batch_size, arguments.steps), indent=2))
