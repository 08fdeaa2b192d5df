"""Save awkward tensors with torch, in both containers and two protocols, with the values to expect."""

import argparse
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch

folder = Path(sys.argv[1])
base = torch.arange(24.0).reshape(2, 3, 4)
state = OrderedDict(
    {
        "feature_extractor.whole": base,
        "permuted": base.permute(2, 0, 1),
        "sliced": base[1, ::2, 1:],
        "expanded": base[0, 0].expand(3, 4),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 3),
        "parameter": torch.nn.Parameter(base.half()),
        "bfloat16": base.bfloat16(),
        "bool": base > 5,
    }
)
state._metadata = {"": {"version": 1}}
saved = {"model": state, "args": argparse.Namespace(rate=np.float64(2), device=torch.device("cpu"))}
for is_zip in (False, True):
    for protocol in (2, 4):
        path = folder / f"{is_zip}-{protocol}.pth"
        torch.save(saved, path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
state["bfloat16"] = state["bfloat16"].float()
np.savez(folder / "expected.npz", **{key: value.detach().numpy() for key, value in state.items()})
