"""A file or folder as a bounded number of short clips, so that any amount of audio can be judged."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from rvc_mlx import events
from rvc_mlx.audio import Audio, AudioReader, find_audio
from rvc_mlx.audio.blocks import rechunk
from rvc_mlx.errors import RvcError
from rvc_mlx.evaluation.judges import level

MAX_CLIPS = 32
CLIP_SECONDS, SHORTEST_SECONDS = 15, 0.5
SILENT_LEVEL = 1e-4

Item = TypeVar("Item")


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count`, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[round(place)] for place in places]


def _clips_of(path: Path) -> Iterator[Audio]:
    reader = AudioReader(path)
    rate = reader.facts.sample_rate
    for samples in rechunk(reader.blocks(), CLIP_SECONDS * rate):
        if len(samples) >= SHORTEST_SECONDS * rate and level(samples) > SILENT_LEVEL:
            yield Audio(samples, rate)
    if damage := reader.facts.damage():
        events.warn(f"{path}: {damage}.")


def _first_clips(path: Path, count: int) -> list[Audio]:
    clips = list(itertools.islice(_clips_of(path), count + 1))
    if not clips:
        raise RvcError(f"{path} is silent, or shorter than {SHORTEST_SECONDS} s. Give speech or singing.")
    if len(clips) > count:
        events.info(f"Using the first {count * CLIP_SECONDS} s of sound in {path}.")
    return clips[:count]


def read_clips(place: Path, flag: str) -> list[Audio]:
    """`flag` is the option that named `place`. A folder's bad files are named and passed over."""
    if not os.path.exists(place):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        raise RvcError(f"There is no {place}. Give {flag} a recording, or a folder of them.")
    if not place.is_dir():
        return _first_clips(place, MAX_CLIPS)
    files = find_audio(place).audio
    if len(files) > MAX_CLIPS:
        events.info(f"Using {MAX_CLIPS} of the {len(files)} recordings in {place}.")
    clips: list[Audio] = []
    for path in spread(files, MAX_CLIPS):
        try:
            clips += _first_clips(path, max(MAX_CLIPS // len(files), 1))
        except RvcError as error:
            events.warn(f"Left out of {flag}: {error}")
    if not clips:
        raise RvcError(f"{place} holds no sound that can be used. Give {flag} speech or singing.")
    return clips
