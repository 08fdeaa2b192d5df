"""The pitch trackers RMVPE and FCPE as torch stores them, in our names and axes."""

import re
from collections.abc import Mapping

import numpy as np

from rvc_mlx.interop.encoders import rename

_STAGE = r"((down|middle|up)\.\d+)"
_BLOCK = r"(\w+\.\d+\.blocks\.\d+)"
_RMVPE = (
    (r"unet\.encoder\.bn\.", "input_norm."),
    (r"unet\.encoder\.layers\.", "down."),
    (r"unet\.intermediate\.layers\.", "middle."),
    (r"unet\.decoder\.layers\.", "up."),
    (rf"{_STAGE}\.conv1\.0\.weight$", r"\1.upsample"),
    (rf"{_STAGE}\.conv1\.1\.", r"\1.upsample_norm."),
    (rf"{_STAGE}\.conv2?\.", r"\1.blocks."),
    (rf"{_BLOCK}\.conv\.0\.weight$", r"\1.first"),
    (rf"{_BLOCK}\.conv\.1\.", r"\1.first_norm."),
    (rf"{_BLOCK}\.conv\.3\.weight$", r"\1.second"),
    (rf"{_BLOCK}\.conv\.4\.", r"\1.second_norm."),
    (r"cnn\.", "narrow."),
    (r"fc\.0\.gru\.(\w+)_ih_l0$", r"forward_gru.input.\1"),
    (r"fc\.0\.gru\.(\w+)_hh_l0$", r"forward_gru.recurrent.\1"),
    (r"fc\.0\.gru\.(\w+)_ih_l0_reverse$", r"backward_gru.input.\1"),
    (r"fc\.0\.gru\.(\w+)_hh_l0_reverse$", r"backward_gru.recurrent.\1"),
    (r"fc\.1\.", "output."),
)
_FCPE = (
    (r"cent_table$", "cents"),
    (r"input_stack\.0\.", "first."),
    (r"input_stack\.1\.", "first_norm."),
    (r"input_stack\.3\.", "second."),
    (r"net\.encoder_layers\.(\d+)\.conformer\.net\.0\.", r"layers.\1.norm."),
    (r"net\.encoder_layers\.(\d+)\.conformer\.net\.2\.", r"layers.\1.expand."),
    (r"net\.encoder_layers\.(\d+)\.conformer\.net\.4\.conv\.", r"layers.\1.depthwise."),
    (r"net\.encoder_layers\.(\d+)\.conformer\.net\.6\.", r"layers.\1.contract."),
    (r"output_proj\.(weight_g|parametrizations\.weight\.original0)$", "output.gain"),
    (r"output_proj\.(weight_v|parametrizations\.weight\.original1)$", "output.direction"),
    (r"output_proj\.", "output."),
)
# A mask for training, and the norms of the attention layers that this model does without.
_FCPE_UNUSED = re.compile(r"gaussian_blurred_cent_mask$|net\.encoder_layers\.\d+\.norm\.")


def is_fcpe(tensors: Mapping[str, np.ndarray]) -> bool:
    return "cent_table" in tensors


def rmvpe_from_torch(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    weights = {}
    for key, tensor in tensors.items():
        if not key.endswith(".num_batches_tracked"):
            name = rename(key, _RMVPE)
            axes = (1, 2, 3, 0) if name.endswith(".upsample") else (0, 2, 3, 1)
            weights[name] = np.ascontiguousarray(tensor.transpose(axes)) if tensor.ndim == 4 else tensor
    return weights


def fcpe_from_torch(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    weights = {}
    for key, tensor in tensors.items():
        if not _FCPE_UNUSED.match(key):
            if tensor.ndim == 2:  # The one linear layer runs as a convolution with one tap.
                tensor = tensor[:, :, None]
            weights[rename(key, _FCPE)] = (
                np.ascontiguousarray(tensor.swapaxes(1, 2)) if tensor.ndim == 3 else tensor
            )
    return weights
