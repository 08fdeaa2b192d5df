"""A run with everything resolved."""

from dataclasses import dataclass

from rvc_mlx.config import Config
from rvc_mlx.dataset import DatasetRecord
from rvc_mlx.storage import Run
from rvc_mlx.training.gradients import Tree
from rvc_mlx.training.plan import Split
from rvc_mlx.training.standing import Best, Marks
from rvc_mlx.training.state import TrainState


@dataclass(frozen=True)
class Job:
    """`config` has a batch size and a length."""

    run: Run
    config: Config
    dataset: DatasetRecord
    split: Split
    state: TrainState

    @property
    def fallbacks(self) -> list[str]:
        return [*self.dataset.fallbacks.values(), *self.state.fallbacks]

    @property
    def _chosen(self) -> Best | None:
        """None if the voice is to be the last step."""
        return self.state.standing.best if self.config.train.voice_from == "best" else None

    @property
    def voice_step(self) -> int:
        return self._chosen.step if self._chosen else self.state.position.step

    @property
    def voice_epoch(self) -> int:
        return self._chosen.marks.epoch if self._chosen else self.state.position.epoch

    @property
    def voice_weights(self) -> Tree:
        return self._chosen.weights if self._chosen else self.state.inference_weights

    @property
    def voice_marks(self) -> Marks | None:
        marks = self._chosen.marks if self._chosen else self.state.standing.latest
        return marks if marks and marks.step == self.voice_step else None
