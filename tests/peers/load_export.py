"""Load exported voices as RVC does, but strictly, and synthesize from NAME.inputs.npz.

The peer draws its own noise, so the draws are recorded and saved with the audio in NAME.outputs.npz.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from rvc_next.engine.models import synthesizer

draws = []
draw = torch.randn_like


def recorded(*arguments, **options):
    draws.append(draw(*arguments, **options))
    return draws[-1]


torch.randn_like = recorded
torch.manual_seed(0)
for path in map(Path, sys.argv[1:]):
    saved = torch.load(path, map_location="cpu", weights_only=True)
    name = f"SynthesizerTrnMs{256 if saved['version'] == 'v1' else 768}NSFsid{'' if saved['f0'] else '_nono'}"
    network = getattr(synthesizer, name)(*saved["config"], is_half=False)
    del network.enc_q
    network.load_state_dict(saved["weight"], strict=True)
    given = {
        key: torch.from_numpy(value)[None] for key, value in np.load(path.with_suffix(".inputs.npz")).items()
    }
    pitch = (given["bins"], given["f0_hz"]) if saved["f0"] else ()
    draws.clear()
    with torch.no_grad():
        length = torch.tensor([given["content"].shape[1]])
        audio = network.eval().float().infer(given["content"], length, *pitch, torch.tensor([1]))[0]
    np.savez(
        path.with_suffix(".outputs.npz"), audio=audio.ravel(), prior=draws[0][0].T, source=draws[-1].ravel()
    )
