"""Rewrite Resemblyzer's speaker encoder as rvc_mlx/assets/speaker_encoder/weights.npz. Needs torch.

pip download --no-deps resemblyzer==0.1.4
python tools/pack_speaker_encoder.py Resemblyzer-0.1.4-py3-none-any.whl
"""

import hashlib
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch

SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"
FOLDER = Path(__file__).parents[1] / "rvc_mlx" / "assets" / "speaker_encoder"


def main(wheel_path: str) -> None:
    with zipfile.ZipFile(wheel_path) as wheel:
        saved = wheel.read("resemblyzer/pretrained.pt")
        licence = wheel.read("Resemblyzer-0.1.4.dist-info/LICENSE")
    if hashlib.sha256(saved).hexdigest() != SHA256:
        sys.exit(f"{wheel_path} holds other weights than Resemblyzer 0.1.4's.")
    theirs = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)["model_state"]
    ours = {"output.weight": theirs["linear.weight"], "output.bias": theirs["linear.bias"]}
    for layer in range(3):
        ours[f"layers.{layer}.Wx"] = theirs[f"lstm.weight_ih_l{layer}"]
        ours[f"layers.{layer}.Wh"] = theirs[f"lstm.weight_hh_l{layer}"]
        ours[f"layers.{layer}.bias"] = theirs[f"lstm.bias_ih_l{layer}"] + theirs[f"lstm.bias_hh_l{layer}"]
    np.savez(FOLDER / "weights.npz", **{path: tensor.half().numpy() for path, tensor in ours.items()})
    (FOLDER / "LICENSE").write_bytes(licence)


if __name__ == "__main__":
    main(sys.argv[1])
