"""Which clips are held out, and which make up each step. All of it follows from the seed."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rvc_mlx.config import TrainConfig
from rvc_mlx.dataset import Example
from rvc_mlx.training.state import Position

FEWEST_CLIPS_TO_HOLD_OUT = 4
LARGEST_HELD_OUT_SOURCE = 0.25  # As a share of the clips.


class Purpose(IntEnum):
    """Keeps the random streams of one seed apart."""

    SUBSET = 1
    ORDER = 2
    CLIP = 3
    VALIDATION = 4


def generator_for(seed: int, purpose: Purpose, *counters: int) -> np.random.Generator:
    return np.random.default_rng([seed, purpose, *counters])


class Split(NamedTuple):
    train: list[Example]
    held_out: list[Example]


def _whole_sources(clips: Sequence[Example], wanted: int) -> list[Example]:
    """Ordered by name, not by seed, so that runs on one dataset are scored on the same clips."""
    by_source = defaultdict(list)
    for clip in clips:
        by_source[clip.source].append(clip)
    left = Counter(clip.speaker for clip in clips)
    held: list[Example] = []

    def rank(group: list[Example]) -> tuple[int, int]:
        """Recordings that exceed the share come last, the smallest of them first."""
        return max(len(group), wanted), zlib.crc32(group[0].source.encode(errors="replace"))

    for group in sorted(by_source.values(), key=rank):
        fits = len(group) <= max(wanted, 0 if held else LARGEST_HELD_OUT_SOURCE * len(clips))
        if len(held) < wanted and fits and len(group) < left[group[0].speaker]:
            held += group
            left[group[0].speaker] -= len(group)
    return held


def split(examples: Sequence[Example], settings: TrainConfig) -> Split:
    clips = list(dict.fromkeys(example for example in examples if not example.mute))
    held: list[Example] = []
    unused: list[Example] = []
    if settings.holdout and len(clips) >= FEWEST_CLIPS_TO_HOLD_OUT:
        wanted = max(1, round(settings.holdout * len(clips)))
        held = _whole_sources(clips, wanted)
        if not held:
            # Only long recordings: take the end of the longest, and drop the clip that overlaps it.
            longest = Counter(clip.source for clip in clips).most_common(1)[0][0]
            own = [clip for clip in clips if clip.source == longest]
            count = min(wanted, len(own) - 2)
            held, unused = (own[-count:], [own[-count - 1]]) if count > 0 else ([], [])
    withheld = {*held, *unused}
    train = [
        example for example in examples if example not in withheld and (settings.silence or not example.mute)
    ]
    if settings.limit:
        spoken = [example for example in train if not example.mute]
        chosen = generator_for(settings.seed, Purpose.SUBSET).permutation(len(spoken))[: settings.limit]
        train = [spoken[index] for index in sorted(chosen)]
    return Split(train, held)


class Step(NamedTuple):
    length: int
    """The frames that its clips are cropped or padded to."""
    examples: list[Example]


class Plan:
    """Epochs of steps, each of `clips_per_step` clips from one length bucket."""

    def __init__(self, examples: Sequence[Example], clips_per_step: int, settings: TrainConfig) -> None:
        self.examples = examples
        self._size, self._seed = clips_per_step, settings.seed
        by_length = defaultdict(list)
        for example in examples:
            frames = max(example.frames, settings.segment_frames)
            padded = math.ceil(frames / settings.bucket_frames) * settings.bucket_frames
            by_length[min(padded, settings.max_frames)].append(example)
        # A bucket that can't fill a step joins the next, or its few clips would be repeated to fill it.
        self.buckets: dict[int, list[Example]] = {}
        waiting: list[Example] = []
        for length in sorted(by_length):
            waiting += by_length[length]
            if len(waiting) >= clips_per_step:
                self.buckets[length], waiting = waiting, []
        if waiting:
            self.buckets.setdefault(max(self.buckets, default=max(by_length)), []).extend(waiting)
        self.steps_per_epoch = sum(
            math.ceil(len(bucket) / clips_per_step) for bucket in self.buckets.values()
        )
        self._epoch = lru_cache(maxsize=2)(self._shuffle)

    def _shuffle(self, epoch: int) -> list[Step]:
        rng = generator_for(self._seed, Purpose.ORDER, epoch)
        steps = []
        for length, bucket in self.buckets.items():
            rows = np.resize(rng.permutation(len(bucket)), (math.ceil(len(bucket) / self._size), self._size))
            steps += [Step(length, [bucket[index] for index in row]) for row in rows]
        return [steps[index] for index in rng.permutation(len(steps))]

    def at(self, position: Position) -> Step:
        return self._epoch(position.epoch)[position.batch]

    def after(self, position: Position) -> Position:
        epochs, batch = divmod(position.batch + 1, self.steps_per_epoch)
        return Position(position.step + 1, position.epoch + epochs, batch)

    def last_step(self, position: Position, settings: TrainConfig) -> int:
        """Where the nearer of the two limits falls, for a run that is at `position`."""
        limits = [settings.max_steps] if settings.max_steps else []
        if settings.max_epochs:
            left = (settings.max_epochs - position.epoch) * self.steps_per_epoch - position.batch
            limits.append(position.step + max(left, 0))
        return min(limits)
