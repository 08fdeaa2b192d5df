"""How a run's checkpoints have scored, and the best of them."""

from dataclasses import dataclass, field

from rvc_mlx.evaluation.judges import Values
from rvc_mlx.evaluation.trend import WORDS, Trend, smoothed, trend_of
from rvc_mlx.training.gradients import Tree


@dataclass(frozen=True)
class Marks:
    """One validation."""

    step: int
    epoch: int
    """Whole passes over the data."""
    score: float
    held_out: Values
    other: Values
    collapse: str | None


@dataclass(frozen=True)
class Best:
    marks: Marks
    smoothed: float
    weights: Tree
    """Only those that a voice needs."""

    @property
    def step(self) -> int:
        return self.marks.step


@dataclass
class Standing:
    basis: str = ""
    """What the scores were made of. Scores of another basis are never compared with them."""
    steps: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    latest: Marks | None = None
    best: Best | None = None

    def add(self, marks: Marks, weights: Tree) -> None:
        """Of equals, the later is the better."""
        self.steps.append(marks.step)
        self.scores.append(marks.score)
        self.latest = marks
        credit = smoothed(self.scores)
        if credit is not None and (self.best is None or credit >= self.best.smoothed):
            self.best = Best(marks, credit, weights)

    @property
    def trend(self) -> Trend:
        return trend_of(self.scores)

    @property
    def in_words(self) -> str:
        return WORDS[self.trend]
