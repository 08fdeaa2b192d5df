"""Choose, load and run a pitch tracker."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rvc_mlx import events, pretrained
from rvc_mlx.analysis.files import AUTO, file_digest, name_or_path, trim_cache
from rvc_mlx.analysis.swiftf0 import HOP_SAMPLES, SwiftF0
from rvc_mlx.config.section import Section
from rvc_mlx.errors import RvcError
from rvc_mlx.interop.trackers import fcpe_from_torch, is_fcpe, rmvpe_from_torch
from rvc_mlx.models.fcpe import Fcpe
from rvc_mlx.models.rmvpe import Rmvpe
from rvc_mlx.models.weights import load_weights
from rvc_mlx.storage import Workspace

DEFAULT, BUILT_IN = "rmvpe", "swiftf0"
DOWNLOADED = (DEFAULT, "fcpe")
NAMES = (*DOWNLOADED, BUILT_IN)
MIN_SAMPLES = 1024
HIGH_NOTE_HZ, HIGH_NOTE_FRAMES = 1000, 15
# Both are multiples of RMVPE's 32 frames and of SwiftF0's hop, so every window sees the same frames.
WINDOW_FRAMES, CONTEXT_FRAMES = 2400, 160


class TrackerSpec(Section):
    name: str
    """A known tracker's name, or the path that the user gave."""
    fingerprint: str | None = None
    """For a tracker given by path, a digest of its weights."""


@dataclass
class Tracker:
    name: str
    network: Callable[[np.ndarray], np.ndarray]
    high_note_witness: SwiftF0 | None = None
    """RMVPE and FCPE lose the highest notes without a sign. Their curve is kept, but the user is told."""

    def _track(self, window: np.ndarray) -> np.ndarray:
        f0_hz = self.network(window)
        if self.high_note_witness:
            heard = self.high_note_witness(window)
            lost = (heard > HIGH_NOTE_HZ) & (f0_hz < 0.75 * heard)
            if np.convolve(lost, np.ones(HIGH_NOTE_FRAMES)).max() >= HIGH_NOTE_FRAMES:
                events.warn(
                    f"There seem to be notes above {HIGH_NOTE_HZ} Hz that {self.name} loses or puts too low. "
                    f"If they are sung, use --f0 {BUILT_IN}."
                )
                self.high_note_witness = None  # Once is enough.
        return f0_hz

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """(N,) at 16 kHz to f0 in Hz, (N // 160 + 1,), 0 where unvoiced. Long audio goes window by window."""
        f0_hz = np.zeros(len(samples) // HOP_SAMPLES + 1, np.float32)
        for start in range(0, len(f0_hz), WINDOW_FRAMES):
            first, stop = max(start - CONTEXT_FRAMES, 0), min(start + WINDOW_FRAMES, len(f0_hz))
            window = samples[first * HOP_SAMPLES : (stop + CONTEXT_FRAMES) * HOP_SAMPLES - 1]
            window = np.pad(window.astype(np.float32), (0, max(MIN_SAMPLES - len(window), 0)))
            f0_hz[start:stop] = self._track(window)[start - first : stop - first]
            trim_cache()
        if not np.isfinite(f0_hz).all():
            raise RvcError(f"The pitch tracker {self.name} gave NaN or infinite values. Replace its weights.")
        return f0_hz


def tracker_name(choice: str) -> str:
    return name_or_path(choice, NAMES)


def choose_tracker(choice: str, workspace: Workspace) -> tuple[TrackerSpec, str | None]:
    """Make sure of the tracker's file. The text says why the next best stands in for the default, if so."""
    name = tracker_name(choice)
    if name == AUTO:
        try:
            return choose_tracker(DEFAULT, workspace)
        except pretrained.HubRefused as refusal:
            fallback = f"Using the built-in SwiftF0 pitch tracker in place of RMVPE. {refusal}"
            events.fallback(fallback)
            return TrackerSpec(name=BUILT_IN), fallback
    if name in DOWNLOADED:
        pretrained.fetch(name, workspace)
    if name in NAMES:
        return TrackerSpec(name=name), None
    if not os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise RvcError(
            f"There is no pitch tracker {choice}. Give one of auto, {', '.join(NAMES)}, "
            "or the path of an RMVPE or FCPE file."
        )
    return TrackerSpec(name=name, fingerprint=file_digest(Path(name))), None


def load_tracker(choice: str, workspace: Workspace) -> Tracker:
    name = choose_tracker(choice, workspace)[0].name
    if name == BUILT_IN:
        return Tracker(name, SwiftF0())
    path = pretrained.fetch(name, workspace) if name in DOWNLOADED else Path(name)
    tensors = pretrained.read_tensors(path)
    network: Fcpe | Rmvpe
    if name == "fcpe" or (name not in NAMES and is_fcpe(tensors)):
        network, weights = Fcpe(), fcpe_from_torch(tensors)
    else:
        network, weights = Rmvpe(), rmvpe_from_torch(tensors)
    load_weights(network, weights, f"The pitch tracker {path}")
    return Tracker(name, network, SwiftF0())
