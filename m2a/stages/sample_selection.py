"""Learning from each class's most confident frames, when not all can be learned from."""

from dataclasses import dataclass

from torch import Tensor

from m2a.base_settings import CoreSettings, Switch, setting
from m2a.stages.base import Stage


@dataclass(frozen=True, kw_only=True)
class SelectionSettings(CoreSettings):
    sample_selection: Switch = setting("auto", "prefer each class's most confident frames")


class SampleSelection(Stage):
    name = "sample_selection"
    Settings = SelectionSettings
    guard_part = "choice"

    def select(self, logits: Tensor, count: int) -> list[int]:
        """Frames are ranked within their answered class, so the mix of classes stays as it was."""
        confidence, classes = self.task.confidence(logits), self.task.main_class(logits)
        same_class = classes[:, None] == classes
        better = (same_class & (confidence > confidence[:, None])).sum(1)
        rank = (better + 0.5) / same_class.sum(1)
        return sorted(
            (rank - confidence / 100).argsort()[:count].tolist()
        )  # confidence breaks ties
