"""Read each step's clips on a background thread, which touches only NumPy."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

from rvc_mlx.config import Config
from rvc_mlx.dataset import Example, load_example
from rvc_mlx.errors import RvcError
from rvc_mlx.storage import Run
from rvc_mlx.training.batches import Clip, HostBatch, assemble
from rvc_mlx.training.plan import Plan, Purpose, generator_for
from rvc_mlx.training.state import Position

PREFETCH_STEPS = 2


class Loaded(NamedTuple):
    batches: list[HostBatch]
    """This machine's share of the step."""
    examples: list[Example]
    """The whole step's, on all machines."""
    unreadable: dict[str, str]
    """Why each clip that had to be replaced could not be read."""


class Loader:
    def __init__(self, run: Run, plan: Plan, config: Config, rank: int = 0) -> None:
        self._run, self._plan, self._config, self._rank = run, plan, config, rank

    def _read(self, wanted: Example, unreadable: dict[str, str]) -> Clip:
        """The clip, or else the next one in the filelist that can be read."""
        examples = self._plan.examples

        def stand_ins() -> Generator[Example]:
            index = examples.index(wanted)
            yield from (other for other in chain(examples[index + 1 :], examples[:index]) if not other.mute)

        for example in chain([wanted], stand_ins()):
            try:
                return Clip(*load_example(self._run, example), example.speaker)
            except RvcError as error:
                unreadable[example.id] = f"A clip of {example.source or 'silence'}: {error}"
        raise RvcError(f"No clip of {self._run.name} can be read. {unreadable[wanted.id]}")

    def load(self, position: Position) -> Loaded:
        """A clip's chance depends on its place in the whole step, not on how that is shared out."""
        train, step = self._config.train, self._plan.at(position)
        size = int(train.batch_size)
        kl_frames = (
            sum(min(example.frames, step.length) for example in step.examples) * size / len(step.examples)
        )
        loaded = Loaded([], step.examples, {})
        for part in range(self._rank * train.accumulate, (self._rank + 1) * train.accumulate):
            places = range(part * size, (part + 1) * size)
            clips = [self._read(step.examples[place], loaded.unreadable) for place in places]
            rngs = [generator_for(train.seed, Purpose.CLIP, position.step, place) for place in places]
            loaded.batches.append(assemble(clips, rngs, step.length, kl_frames, self._config))
        return loaded

    def stream(self, position: Position) -> Generator[Loaded]:
        """Every step from `position` on. Close it to end the thread."""
        with ThreadPoolExecutor(1, "loader") as pool:
            pending: deque[Future[Loaded]] = deque()
            while True:
                while len(pending) <= PREFETCH_STEPS:
                    pending.append(pool.submit(self.load, position))
                    position = self._plan.after(position)
                yield pending.popleft().result()
