"""Content encoders as transformers and fairseq store them, in our names and axes."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rvc_mlx.errors import RvcError
from rvc_mlx.models.content_encoder import STRIDES, EncoderShape

HEAD_WIDTH = 64

_PREFIX = re.compile(r"^(wav2vec2|hubert)\.")
# Used only in pretraining, or by a head on top of the encoder.
_UNUSED = re.compile(r"masked_spec_embed$|mask_emb$|label_embs_concat$|(lm_head|quantizer|project_(q|hid))\.")
# Where a pattern has two spellings, the first is transformers' and the second fairseq's.
_RENAMES = (
    (r"feature_extractor\.conv_layers\.(\d+)\.(conv|0)\.weight$", r"front_end.convs.\1"),
    (r"feature_extractor\.conv_layers\.0\.(layer_norm|2)\.weight$", "front_end.gain"),
    (r"feature_extractor\.conv_layers\.0\.(layer_norm|2)\.bias$", "front_end.shift"),
    (r"(feature_projection\.layer_norm|layer_norm)\.", "front_norm."),
    (r"(feature_projection\.projection|post_extract_proj)\.", "widen."),
    (r"encoder\.(pos_conv_embed\.conv|pos_conv\.0)\.", "position."),
    (r"position\.parametrizations\.weight\.original0", "position.weight_g"),
    (r"position\.parametrizations\.weight\.original1", "position.weight_v"),
    (r"encoder\.layer_norm\.", "position_norm."),
    (r"encoder\.layers\.(\d+)\.(attention|self_attn)\.q_proj\.", r"layers.\1.query."),
    (r"encoder\.layers\.(\d+)\.(attention|self_attn)\.k_proj\.", r"layers.\1.key."),
    (r"encoder\.layers\.(\d+)\.(attention|self_attn)\.v_proj\.", r"layers.\1.value."),
    (r"encoder\.layers\.(\d+)\.(attention|self_attn)\.out_proj\.", r"layers.\1.out."),
    (r"encoder\.layers\.(\d+)\.(layer_norm|self_attn_layer_norm)\.", r"layers.\1.attention_norm."),
    (r"encoder\.layers\.(\d+)\.(feed_forward\.intermediate_dense|fc1)\.", r"layers.\1.expand."),
    (r"encoder\.layers\.(\d+)\.(feed_forward\.output_dense|fc2)\.", r"layers.\1.contract."),
    (r"encoder\.layers\.(\d+)\.final_layer_norm\.", r"layers.\1.ffn_norm."),
    (r"final_proj\.", "projection."),
)
# Settings of config.json that change the arithmetic without changing a tensor's shape.
_REQUIRED = {
    "do_stable_layer_norm": False,
    "feat_extract_norm": "group",
    "feat_extract_activation": "gelu",
    "hidden_act": "gelu",
    "conv_stride": list(STRIDES),
}


def rename(key: str, renames: tuple[tuple[str, str], ...]) -> str:
    """Apply each (pattern, replacement) in turn at the start of `key`."""
    for pattern, replacement in renames:
        key = re.sub(f"^{pattern}", replacement, key)
    return key


def encoder_from_torch(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Keys that are not an encoder's stay as they are, for the strict load to refuse."""
    bare = {_PREFIX.sub("", key): tensor for key, tensor in tensors.items()}
    weights = {rename(key, _RENAMES): tensor for key, tensor in bare.items() if not _UNUSED.match(key)}
    gain, direction = weights.get("position.weight_g"), weights.get("position.weight_v")
    if gain is not None and direction is not None and gain.shape == (1, 1, *direction.shape[2:]):
        # Unlike every other weight norm in RVC, this one has a gain for each tap.
        norm = np.sqrt(np.square(direction, dtype=np.float64).sum(axis=(0, 1), keepdims=True))
        weights["position.weight"] = direction * (gain / norm).astype(np.float32)
        del weights["position.weight_g"], weights["position.weight_v"]
    return {
        key: np.ascontiguousarray(tensor.swapaxes(1, 2)) if tensor.ndim == 3 else tensor
        for key, tensor in weights.items()
    }


def takes_unit_variance(tensors: Mapping[str, np.ndarray], config: Mapping[str, Any]) -> bool:
    """wav2vec2 was trained on normalised audio. RVC and Applio give HuBERT models the audio as it is."""
    return config.get("model_type") == "wav2vec2" or any(key.startswith("wav2vec2.") for key in tensors)


def encoder_shape(weights: Mapping[str, np.ndarray], config: Mapping[str, Any], source: str) -> EncoderShape:
    """The sizes of converted `weights`. `config` is the config.json beside them, or empty."""
    for key, required in _REQUIRED.items():
        if config.get(key, required) != required:
            raise RvcError(
                f"{source} has {key} = {config[key]!r:.60}, but only {required!r} can be run. "
                "Give an encoder with the architecture of HuBERT-base."
            )
    try:
        width, conv_width = weights["widen.weight"].shape
        _, taps, group_width = weights["position.weight"].shape
        attention_width = len(weights["layers.0.query.weight"])
        shape = EncoderShape(
            conv_width=conv_width,
            width=width,
            attention_width=attention_width,
            heads=int(config.get("num_attention_heads", max(attention_width // HEAD_WIDTH, 1))),
            ffn_width=len(weights["layers.0.expand.weight"]),
            layers=len({match[1] for key in weights if (match := re.match(r"layers\.(\d+)\.", key))}),
            position_taps=taps,
            position_groups=width // group_width,
            projected_width=len(weights["projection.weight"]) if "projection.weight" in weights else None,
        )
        if shape.heads < 1 or attention_width % shape.heads or width % group_width:
            raise ValueError("its widths do not divide into its heads and groups")
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise RvcError(
            f"{source} is not a whole HuBERT or wav2vec2 encoder ({cause}). "
            "Give hubert_base.pt, or a folder with config.json and the model's weights."
        ) from error
    return shape
