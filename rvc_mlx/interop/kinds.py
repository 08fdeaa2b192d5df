"""Tell what a torch file is from what it holds, whatever its name says."""

from enum import Enum
from typing import Any

from rvc_mlx.interop.state import find_state_dict


class Kind(Enum):
    """Each value completes the sentence "This file is ..."."""

    VOICE = "an RVC voice"
    GENERATOR = "a generator checkpoint or base"
    DISCRIMINATOR = "a discriminator checkpoint or base"
    ENCODER = "a content encoder"
    RMVPE = "the RMVPE pitch tracker"
    FCPE = "the FCPE pitch tracker"
    INDEX = "a retrieval index"
    UNKNOWN = "a file of some other model"


# The first match wins. So-VITS-SVC shares many of RVC's names, but not `emb_phone`.
_TELLTALES = (
    (Kind.GENERATOR, ("enc_p.emb_phone.", "enc_q.")),
    (Kind.VOICE, ("enc_p.emb_phone.",)),
    (Kind.DISCRIMINATOR, ("discriminator",)),
    (Kind.ENCODER, ("feature_extractor.conv_layers.",)),
    (Kind.RMVPE, ("unet.encoder.",)),
    (Kind.FCPE, ("input_stack.",)),
)


def kind_of(saved: Any) -> Kind:
    keys = find_state_dict(saved) or ()
    for kind, marks in _TELLTALES:
        if all(any(mark in key for key in keys) for mark in marks):
            return kind
    return Kind.UNKNOWN
