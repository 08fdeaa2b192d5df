"""Look a folder of recordings over, cutting it as `preprocess` would but keeping nothing."""

from functools import partial
from pathlib import Path

import numpy as np

from rvc_mlx import events
from rvc_mlx.analysis import BUILT_IN, SAMPLE_RATE, load_tracker
from rvc_mlx.dataset.listing import default_name, existing_folder, list_recordings
from rvc_mlx.dataset.quality import PitchTally
from rvc_mlx.dataset.record import Clip, Survey
from rvc_mlx.dataset.recording import cut_recording
from rvc_mlx.storage import Workspace

STAGE = "Checking files"


def survey(given_folder: Path, workspace: Workspace, by_speaker: bool) -> Survey:
    """Needs no download: it works at 16 kHz, with the built-in pitch tracker."""
    folder = existing_folder(given_folder)
    listing = list_recordings(folder, workspace, default_name(folder), by_speaker)
    tracker, pitches, total = load_tracker(BUILT_IN, workspace), PitchTally(), len(listing.sources)

    def listen(place: int, number: int, wave: np.ndarray, share: float) -> Clip:
        events.progress(STAGE, place + share, total, listing.sources[place].path)
        f0_hz = tracker(wave)
        pitches.add(f0_hz)
        return Clip(id=f"{place}-{number}", frames=len(f0_hz))

    sources = tuple(
        cut_recording(folder / source.path, source, SAMPLE_RATE, partial(listen, place))
        for place, source in enumerate(listing.sources)
    )
    events.progress(STAGE, total, total)
    return Survey(
        speakers=listing.speakers,
        sources=sources,
        not_audio=listing.not_audio,
        pitch_range=pitches.pitch_range(),
    )
