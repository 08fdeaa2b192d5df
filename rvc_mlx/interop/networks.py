"""RVC's names and axes for the generator and the discriminator, to ours and back."""

import re
from collections.abc import Mapping
from functools import lru_cache

import mlx.core as mx
import numpy as np

from rvc_mlx.config import ModelConfig
from rvc_mlx.errors import RvcError
from rvc_mlx.interop.state import Tensors
from rvc_mlx.models.discriminator import Discriminator
from rvc_mlx.models.synthesizer import Synthesizer
from rvc_mlx.models.weights import check_shapes, parameter_shapes

# Our paths to RVC's, applied in order. Reading inverts this over a network's own parameter list.
_RENAMES = (
    (r"^speakers\.", "emb_g."),
    (r"^prior\.content", "enc_p.emb_phone"),
    (r"^prior\.pitch", "enc_p.emb_pitch"),
    (r"^prior\.layers\.(\d+)\.attention\.relative_(k|v)\w+", r"enc_p.encoder.attn_layers.\1.emb_rel_\2"),
    (r"^prior\.layers\.(\d+)\.attention\.(q|k|v|o)\w+", r"enc_p.encoder.attn_layers.\1.conv_\2"),
    (r"^prior\.layers\.(\d+)\.attention_norm", r"enc_p.encoder.norm_layers_1.\1"),
    (r"^prior\.layers\.(\d+)\.ffn_norm", r"enc_p.encoder.norm_layers_2.\1"),
    (r"(norm_layers_\d\.\d+)\.weight", r"\1.gamma"),
    (r"(norm_layers_\d\.\d+)\.bias", r"\1.beta"),
    (r"^prior\.layers\.(\d+)\.expand", r"enc_p.encoder.ffn_layers.\1.conv_1"),
    (r"^prior\.layers\.(\d+)\.contract", r"enc_p.encoder.ffn_layers.\1.conv_2"),
    (r"^prior\.", "enc_p."),
    (r"^posterior\.", "enc_q."),
    (r"\.projection\.", ".proj."),
    (r"\.wavenet\.condition", ".enc.cond_layer"),
    (r"\.wavenet\.gates", ".enc.in_layers"),
    (r"\.wavenet\.outputs", ".enc.res_skip_layers"),
    (r"^decoder\.stages\.(\d+)\.upsample", r"dec.ups.\1"),
    (r"^decoder\.stages\.(\d+)\.source", r"dec.noise_convs.\1"),
    (r"^decoder\.source", "dec.m_source.l_linear"),
    (r"^decoder\.condition", "dec.cond"),
    (r"^decoder\.input", "dec.conv_pre"),
    (r"^decoder\.output", "dec.conv_post"),
    (r"\.plain\.", ".convs2."),
    (r"^critics\.(\d+)\.layers", r"discriminators.\1.convs"),
    (r"^critics\.(\d+)\.output", r"discriminators.\1.conv_post"),
    (r"\.input\.", ".pre."),
    (r"\.output\.", ".post."),
    (r"\.gain$", ".weight_g"),
    (r"\.direction$", ".weight_v"),
)


def torch_key(path: str, config: ModelConfig) -> str:
    """RVC's key for one of our generator's or discriminator's parameters."""
    blocks = len(config.resblock_kernels)
    path = re.sub(r"^flow\.couplings\.(\d+)", lambda found: f"flow.flows.{2 * int(found[1])}", path)
    path = re.sub(
        r"^decoder\.stages\.(\d+)\.blocks\.(\d+)",
        lambda found: f"dec.resblocks.{blocks * int(found[1]) + int(found[2])}",
        path,
    )
    path = path.replace(".dilated.", ".convs1." if config.resblock == 1 else ".convs.")
    for pattern, replacement in _RENAMES:
        path = re.sub(pattern, replacement, path)
    return path


def _is_period_kernel(key: str) -> bool:
    """RVC keeps these as 2-D kernels one column wide."""
    return key.startswith("discriminators.") and not key.startswith("discriminators.0.") and "weight" in key


def _our_axes(key: str, rank: int) -> tuple[int, ...]:
    """The stored axes in our order."""
    if rank != 3 or "emb_rel" in key:
        return tuple(range(rank))
    return (1, 2, 0) if key.startswith("dec.ups.") else (0, 2, 1)


def _stored_shape(key: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    stored = tuple(shape[axis] for axis in np.argsort(_our_axes(key, len(shape))))
    return (*stored, 1) if _is_period_kernel(key) else stored


def classic_key(key: str) -> str:
    """The `weight_g` and `weight_v` spelling of weight norm."""
    return key.replace("parametrizations.weight.original0", "weight_g").replace(
        "parametrizations.weight.original1", "weight_v"
    )


def _split_fused(tensors: Tensors, wanted: Mapping[str, object]) -> None:
    """Where a file has multiplied weight norm out, take the weight as direction and its norm as gain."""
    for key in [key for key in tensors if f"{key}_v" in wanted and f"{key}_v" not in tensors]:
        weight = tensors.pop(key)
        with np.errstate(over="ignore"):  # What overflows is refused later, as infinite.
            squares = np.square(weight, dtype=np.float32).sum(tuple(range(1, weight.ndim)), keepdims=True)
        tensors[f"{key}_g"] = np.sqrt(squares)
        # A channel of zeros has no direction, and normalising it would give NaN. With no gain, any will do.
        tensors[f"{key}_v"] = np.where(squares > 0, weight, np.ones_like(weight))


def _from_torch(
    state: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]], config: ModelConfig, source: str
) -> Tensors:
    paths = {torch_key(path, config): path for path in shapes}
    tensors = {classic_key(key): value for key, value in state.items()}
    if len(tensors) != len(state):
        raise RvcError(f"{source} holds a weight under two spellings. Export it again from its program.")
    _split_fused(tensors, paths)
    check_shapes({key: _stored_shape(key, shapes[path]) for key, path in paths.items()}, tensors, source)
    ours = {}
    for key, path in paths.items():
        tensor = tensors[key][..., 0] if _is_period_kernel(key) else tensors[key]
        ours[path] = np.ascontiguousarray(tensor.transpose(_our_axes(key, tensor.ndim)))
    return ours


@lru_cache(maxsize=8)
def generator_shapes(config: ModelConfig, posterior_bins: int | None = None) -> Mapping[str, tuple[int, ...]]:
    shapes = parameter_shapes(Synthesizer(config, posterior_bins=posterior_bins))
    # Each unused initial value left a link in the lazy chain of random keys, which would grow for ever.
    mx.eval(mx.random.state)
    return shapes


def generator_from_torch(
    state: Mapping[str, np.ndarray], config: ModelConfig, source: str, *, posterior_bins: int | None = None
) -> Tensors:
    """Convert a state dict strictly, keeping dtypes. Without `posterior_bins`, `enc_q` is left out."""
    if posterior_bins is None:
        state = {key: value for key, value in state.items() if not key.startswith("enc_q.")}
    return _from_torch(state, generator_shapes(config, posterior_bins), config, source)


def discriminator_from_torch(state: Mapping[str, np.ndarray], config: ModelConfig, source: str) -> Tensors:
    return _from_torch(state, parameter_shapes(Discriminator(config.version)), config, source)


def generator_to_torch(weights: Mapping[str, np.ndarray], config: ModelConfig) -> Tensors:
    state = {}
    for path, tensor in weights.items():
        key = torch_key(path, config)
        state[key] = np.ascontiguousarray(tensor.transpose(np.argsort(_our_axes(key, tensor.ndim))))
    return state
