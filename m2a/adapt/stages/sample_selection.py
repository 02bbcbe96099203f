"""Learning from each class's most confident frames, when not all can be learned from."""

from torch import Tensor

from m2a.adapt.stages.base import Stage
from m2a.base_settings import switch


class SampleSelection(Stage):
    name = "sample_selection"
    Settings = switch(name, "prefer each class's most confident frames")

    def select(self, logits: Tensor, count: int) -> list[int]:
        """Frames are ranked within their answered class, so the mix of classes stays as it was."""
        confidence, classes = self.task.confidence(logits), self.task.main_class(logits)
        same_class = classes[:, None] == classes
        better = (same_class & (confidence > confidence[:, None])).sum(1)
        rank = (better + 0.5) / same_class.sum(1)
        order = (rank - confidence / 100).argsort()  # confidence breaks ties between classes
        return sorted(order[:count].tolist())
