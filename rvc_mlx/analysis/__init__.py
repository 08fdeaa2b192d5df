"""Audio at 16 kHz to what a voice listens to: content features and pitch."""

from rvc_mlx.analysis.content import (
    Encoder,
    choose_encoder,
    encoder_name,
    encoder_spec,
    load_encoder,
    stated_encoder,
)
from rvc_mlx.analysis.files import AUTO, SAMPLE_RATE, file_digest
from rvc_mlx.analysis.pitch import BUILT_IN, Tracker, TrackerSpec, choose_tracker, load_tracker, tracker_name

__all__ = [
    "AUTO",
    "BUILT_IN",
    "SAMPLE_RATE",
    "Encoder",
    "Tracker",
    "TrackerSpec",
    "choose_encoder",
    "choose_tracker",
    "encoder_name",
    "encoder_spec",
    "file_digest",
    "load_encoder",
    "load_tracker",
    "stated_encoder",
    "tracker_name",
]
