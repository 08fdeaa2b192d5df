"""Train on a prepared dataset, and print the loss curve and the memory along the way.

    python tools/measure_training.py small.yaml --workspace DIR --max-steps 1000 --every 100

Each line has the means of the 50 steps before (or of `--every`, if fewer), with mel unweighted.
"""

import argparse
import csv
import os
import statistics
import subprocess
from pathlib import Path

from rvc_mlx import events, train
from rvc_mlx.config import load_config
from rvc_mlx.config.loading import parse_assignments


def resident_mb() -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("--workspace", type=Path, default=Path())
    parser.add_argument("--max-steps", type=int, required=True)
    parser.add_argument("--every", type=int, default=100)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    overrides = parse_assignments(arguments.set)
    mel_weight = load_config(arguments.config, overrides).train.mel_weight

    def report(event: events.Notice | events.Progress) -> None:
        if isinstance(event, events.Notice):
            print(event.text, flush=True)
        elif event.stage == "Step" and event.done % arguments.every == 0:
            (metrics,) = arguments.workspace.glob("logs/*/metrics.csv")
            rows = list(csv.DictReader(metrics.read_text().splitlines()))[-min(arguments.every, 50) :]
            mel, kl = (statistics.mean(float(row[loss]) for row in rows) for loss in ("loss_mel", "loss_kl"))
            print(
                f"step {event.done}: mel {mel / mel_weight:.3f}, KL {kl:.2f}, {resident_mb():.0f} MB",
                flush=True,
            )

    with events.listen(report):
        train(
            arguments.config,
            workspace=arguments.workspace,
            max_steps=arguments.max_steps,
            overrides=overrides,
        )


if __name__ == "__main__":
    main()
