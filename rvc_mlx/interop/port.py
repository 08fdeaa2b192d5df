"""The .npz files of the other MLX port of RVC (Acelogic's), under RVC's own names and axes."""

import re

from rvc_mlx.interop.npz import array_names, read_array
from rvc_mlx.interop.state import Tensors
from rvc_mlx.interop.untrusted import Archive

_RENAMES = (
    (r"^dec\.up_(\d+)", r"dec.ups.\1"),
    (r"^dec\.noise_conv_(\d+)", r"dec.noise_convs.\1"),
    (r"^dec\.resblock_(\d+)\.c(\d?)_(\d+)", r"dec.resblocks.\1.convs\2.\3"),
    (r"^enc_p\.encoder\.(attn|ffn)_(\d+)", r"enc_p.encoder.\1_layers.\2"),
    (r"^enc_p\.encoder\.norm(\d)_(\d+)", r"enc_p.encoder.norm_layers_\1.\2"),
    (r"(\.norm_layers_\d\.\d+)\.weight$", r"\1.gamma"),
    (r"(\.norm_layers_\d\.\d+)\.bias$", r"\1.beta"),
    (r"\.enc\.(in|res_skip)_layer_(\d+)", r".enc.\1_layers.\2"),
)


def _torch_key(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    # RVC numbers its couplings 0, 2, 4, 6, as the flips between them count too.
    return re.sub(r"^flow\.flow_(\d)\.", lambda found: f"flow.flows.{2 * int(found[1])}.", key)


def read_port(archive: Archive) -> Tensors:
    """The state dict that the file was converted from, with weight norm still multiplied out."""
    state = {}
    for name in array_names(archive):
        key, tensor = _torch_key(name), read_array(archive, name)
        if tensor.ndim == 3 and "emb_rel" not in key:
            tensor = tensor.transpose((2, 0, 1) if key.startswith("dec.ups.") else (0, 2, 1))
        state[key] = tensor
    return state
