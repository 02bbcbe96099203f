"""A task in three parts: what its results mean, how they are learned from, and how they are scored.

The defaults are for logits of shape (frames, classes, …), where each position in the trailing
dimensions, such as a pixel, holds one answer.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.data.scores import UNLABELLED, Tally
from m2a.media.framing import Framing
from m2a.results import Reporting
from m2a.tasks import losses
from m2a.tasks.soft_scores import OfClasses, SoftScores


@dataclass(frozen=True)
class Learning:
    """The losses without labels, and the signs by which the guard judges what they did."""

    task: "Task"
    update_share: ClassVar[float] = 1.0  # of the usual limit on an update's size

    def cross_entropy(self, logits: Tensor, target_logits: Tensor) -> Tensor:
        return losses.cross_entropy(logits, target_logits)

    def entropy(self, logits: Tensor) -> Tensor:
        return self.cross_entropy(logits, logits)

    def pseudo_label_loss(self, logits: Tensor) -> Tensor:
        """Cross-entropy to the answered class."""
        return -logits.log_softmax(1).amax(1)

    def anchor_loss(self, views: Sequence[Tensor], anchors: Tensor) -> Tensor:
        """Cross-entropy, with a weight for each frame and class."""
        return -(anchors * torch.stack(list(views)).log_softmax(2)).sum(2).mean()

    def consistency_loss(self, views: Sequence[Tensor]) -> Tensor:
        return losses.consistency_loss(views, self.cross_entropy)

    def entropy_loss(self, views: Sequence[Tensor]) -> Tensor:
        return losses.entropy_loss(views, self.entropy)

    def ranking_loss(self, views: Sequence[Tensor]) -> Tensor:
        return losses.ranking_loss(views, self.entropy)

    def margins(self, logits: Tensor) -> Tensor:
        """The best class's lead over the next, on a scale that sharpening alone doesn't change."""
        best = logits.topk(2, dim=1).values
        scale = (logits - logits.mean(1, keepdim=True)).square().mean().sqrt()
        return (best[:, 0] - best[:, 1]) / scale.clamp(min=torch.finfo().eps)

    def clarity(self, logits: Tensor) -> Tensor:
        """Above 0, and higher where the model makes out more. It judges a repair of the frames."""
        return self.task.confidence(logits)

    def mean_probabilities(self, logits: Tensor) -> Tensor:
        return self.task.probabilities(logits).transpose(0, 1).flatten(1).mean(1)

    def votes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's answers and their summed confidence. A frame's answers weigh 1 together."""
        confidences, classes = (each.flatten() for each in self.task.probabilities(logits).max(1))
        weight, count = len(logits) / len(classes), logits.shape[1]
        return (
            weight * classes.bincount(minlength=count),
            weight * classes.bincount(confidences, minlength=count),
        )


@dataclass(frozen=True)
class Score:
    """A task's measure against the truth, in percent."""

    name: str
    unit: str  # what is counted
    overall: float
    by_class: dict[int, float]
    higher_is_better: bool


@dataclass(frozen=True)
class Scoring:
    """Answers against the truth, for feedback, fine-tuning and the check of an export."""

    task: "Task"
    training_batch_size: ClassVar[int] = 32

    def score(self, tally: Tally) -> Score:
        return Score("error", "frames", tally.error, tally.class_errors, higher_is_better=False)

    def are_right(self, logits: Tensor, truths: Sequence[Collection[int]]) -> Tensor:
        """For a classifier, given each frame's true classes."""
        return self.task.classes(logits) == torch.tensor([min(truth) for truth in truths])

    def supervised_loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss for fine-tuning, and the answered classes in the shape of `targets`."""
        total = F.cross_entropy(logits, targets, ignore_index=UNLABELLED, reduction="sum")
        return total / (targets != UNLABELLED).sum().clamp(min=1), logits.max(1).indices

    def largest_gap(self, logits: Tensor, other: Tensor) -> float:
        """Between two runs of one model, in probability."""
        return (self.task.probabilities(logits) - self.task.probabilities(other)).abs().max().item()


class Task(ABC):
    name: ClassVar[str]
    gives: ClassVar[Literal["class", "tags", "mask", "boxes"]]  # for each frame
    counted: ClassVar[str | None] = None  # what a frame has any number of, if it may have none
    defaults: ClassVar[dict[str, Any]] = {}  # of a guarded stream's settings
    default_threshold: ClassVar[float | None] = None
    reply_bytes_per_pixel: ClassVar[int] = 0  # what making a reply takes, by the frame's full size
    Learning: ClassVar[type[Learning]] = Learning
    Scoring: ClassVar[type[Scoring]] = Scoring
    soft: ClassVar[SoftScores] = OfClasses()  # on which labels teach a classifier

    def __init__(self) -> None:
        self.learning, self.scoring = self.Learning(self), self.Scoring(self)
        self.one_class_per_frame = self.gives == "class"  # which smoothing and some methods need
        self.is_teachable = self.gives in ("class", "tags")

    @abstractmethod
    def read(
        self, logits: Tensor, labels: list[str], framing: Framing, reporting: Reporting, top_k: int
    ) -> Any:
        """One frame's result, from `results.py`."""

    def reply(self, prediction: Any) -> dict[str, Any]:
        """A result's fields as they go over HTTP."""
        return {name: value for name, value in vars(prediction).items() if value is not None}

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def classes(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    def class_shares(self, logits: Tensor) -> Tensor:
        """How often each class is answered in a batch."""
        classes = self.classes(logits).flatten()
        return classes.bincount(minlength=logits.shape[1]) / len(classes)

    # For each frame

    def frame_mean(self, values: Tensor) -> Tensor:
        """From a value for each answer."""
        return values.float().reshape(len(values), -1).mean(1)

    def confidence(self, logits: Tensor) -> Tensor:
        return self.frame_mean(self.probabilities(logits).amax(1))

    def agreement(self, logits: Tensor, other: Tensor) -> Tensor:
        return self.frame_mean(self.classes(logits) == self.classes(other))

    def main_class(self, logits: Tensor) -> Tensor:
        return self.classes(logits).reshape(len(logits), -1).mode(1).values

    def frame_probabilities(self, logits: Tensor) -> Tensor:
        """(frames, classes)."""
        return self.probabilities(logits).reshape(*logits.shape[:2], -1).mean(2)

    def object_counts(self, logits: Tensor) -> Tensor:
        """Of what is `counted`."""
        return logits.new_zeros(len(logits))
