"""What a task must provide, with defaults for logits of shape (frames, classes, …).

Each position in the trailing dimensions, such as a pixel, holds one answer.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from m2a import losses
from m2a.data.samples import Mask
from m2a.data.scores import UNLABELLED, Tally
from m2a.tasks.framing import Framing
from m2a.tasks.framing import Size as Size


@dataclass(frozen=True)
class Guess:
    label: str
    index: int
    confidence: float


@dataclass(frozen=True)
class Prediction(Guess):
    """A frame's class. For a segmenter, the class that covers the most of it."""

    top: list[Guess]
    uncertain: bool | None = field(default=None, kw_only=True)  # None without a threshold


@dataclass(frozen=True)
class Score:
    """A task's measure against the truth, in percent."""

    name: str
    unit: str  # what is counted
    overall: float
    by_class: dict[int, float]
    higher_is_better: bool


class Task(ABC):
    name: ClassVar[str]
    one_class_per_frame: ClassVar[bool] = False  # which smoothing, feedback and some methods need
    dense: ClassVar[bool] = True  # whether an answer's position in the logits tells its place
    default_threshold: ClassVar[float | None] = None
    counted: ClassVar[str] = "objects"  # what `object_counts` counts
    update_share: ClassVar[float] = 1.0  # of the usual limit on an update's size
    text_outputs: ClassVar[tuple[str, ...]] = ()  # fields of its reply that /v2 offers as well
    reply_bytes_per_pixel: ClassVar[int] = 0  # what making a reply takes, by the frame's full size
    training_batch_size: ClassVar[int] = 32

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if cls is Task:  # the first release's form, `Task(name, network, read)`
            task: Self = resolve_name("m2a.tasks.functions:from_functions")(*args, **kwargs)
            return task
        return super().__new__(cls)

    # The network

    @abstractmethod
    def network(self, architecture: str, arguments: dict[str, Any], classes: int) -> nn.Module:
        """An untrained network on a timm architecture."""

    @abstractmethod
    def with_new_head(
        self, classifier: Any, architecture: str, arguments: dict[str, Any], classes: int
    ) -> nn.Module:
        """A network for this task with a trained classifier's backbone."""

    @abstractmethod
    def head(self, network: Any) -> nn.Module | None:
        """The module that turns features into logits, if there is a single one."""

    @abstractmethod
    def features(self, network: Any, images: Tensor) -> Tensor:
        """What the head takes."""

    # The reply

    @abstractmethod
    def read(self, logits: Tensor, labels: list[str], size: Size, top_k: int) -> Any:
        """One frame's prediction. `size` is that of the image as it came."""

    def answer(
        self,
        logits: Tensor,
        labels: list[str],
        framing: Framing,
        top_k: int,
        threshold: float | None,
    ) -> Any:
        """The prediction under a stream's `roi` and `threshold`."""
        prediction = self.read(logits, labels, framing.seen_size, top_k)
        if threshold is None:
            return prediction
        return replace(prediction, uncertain=prediction.confidence < threshold)

    def reply(self, prediction: Any) -> dict[str, Any]:
        """A prediction's fields as they go over HTTP."""
        return {name: value for name, value in vars(prediction).items() if value is not None}

    # Scoring against the truth

    @abstractmethod
    def pair(self, truth: int | Mask, reply: dict[str, Any], classes: int) -> tuple[Any, Any]:
        """A frame's true and answered classes, as NumPy arrays of the same shape."""

    @abstractmethod
    def score(self, tally: Tally) -> Score: ...

    @abstractmethod
    def results(self, tally: Tally, labels: list[str], calibration_error: float) -> dict[str, Any]:
        """What a replay reports beside the error."""

    def supervised_loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss for fine-tuning, and the answered classes in the shape of `targets`."""
        total = F.cross_entropy(logits, targets, ignore_index=UNLABELLED, reduction="sum")
        return total / (targets != UNLABELLED).sum().clamp(min=1), logits.max(1).indices

    # For each answer

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def classes(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    def cross_entropy(self, logits: Tensor, target_logits: Tensor) -> Tensor:
        return losses.cross_entropy(logits, target_logits)

    def entropy(self, logits: Tensor) -> Tensor:
        return self.cross_entropy(logits, logits)

    def pseudo_label_loss(self, logits: Tensor) -> Tensor:
        """Cross-entropy to the answered class."""
        return -logits.log_softmax(1).amax(1)

    def margins(self, logits: Tensor) -> Tensor:
        """The best class's lead over the next, on a scale that sharpening alone doesn't change."""
        best = logits.topk(2, dim=1).values
        scale = (logits - logits.mean(1, keepdim=True)).square().mean().sqrt()
        return (best[:, 0] - best[:, 1]) / scale.clamp(min=torch.finfo().eps)

    def largest_gap(self, logits: Tensor, other: Tensor) -> float:
        """Between two runs of one model, in probability."""
        return (self.probabilities(logits) - self.probabilities(other)).abs().max().item()

    # For each frame

    def frame_mean(self, values: Tensor) -> Tensor:
        """From a value for each answer to their mean for each frame."""
        return values.float().reshape(len(values), -1).mean(1)

    def confidence(self, logits: Tensor) -> Tensor:
        return self.frame_mean(self.probabilities(logits).amax(1))

    def clarity(self, logits: Tensor) -> Tensor:
        """Above 0, and higher where the model makes out more. It judges a repair of the frames."""
        return self.confidence(logits)

    def agreement(self, logits: Tensor, other: Tensor) -> Tensor:
        return self.frame_mean(self.classes(logits) == self.classes(other))

    def are_right(self, logits: Tensor, truths: Sequence[Collection[int]]) -> Tensor:
        """For a classifier, given each frame's true classes."""
        return self.classes(logits) == torch.tensor([min(truth) for truth in truths])

    def main_class(self, logits: Tensor) -> Tensor:
        return self.classes(logits).reshape(len(logits), -1).mode(1).values

    def frame_probabilities(self, logits: Tensor) -> Tensor:
        """(frames, classes)."""
        return self.probabilities(logits).reshape(*logits.shape[:2], -1).mean(2)

    def object_counts(self, logits: Tensor) -> Tensor | None:
        """For a task that counts."""
        return None

    # For a batch, by class

    def class_shares(self, logits: Tensor) -> Tensor:
        """How often each class is answered."""
        classes = self.classes(logits).flatten()
        return classes.bincount(minlength=logits.shape[1]) / len(classes)

    def mean_probabilities(self, logits: Tensor) -> Tensor:
        return self.probabilities(logits).transpose(0, 1).flatten(1).mean(1)

    def votes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's answers and their summed confidence. A frame's answers weigh 1 together."""
        confidences, classes = (values.flatten() for values in self.probabilities(logits).max(1))
        weight, count = len(logits) / len(classes), logits.shape[1]
        return (
            weight * classes.bincount(minlength=count),
            weight * classes.bincount(confidences, minlength=count),
        )

    # Over a batch's views, from the unmasked to the most masked

    def consistency_loss(self, views: Sequence[Tensor]) -> Tensor:
        return losses.consistency_loss(views, self.cross_entropy)

    def entropy_loss(self, views: Sequence[Tensor]) -> Tensor:
        return losses.entropy_loss(views, self.entropy)

    def ranking_loss(self, views: Sequence[Tensor]) -> Tensor:
        return losses.ranking_loss(views, self.entropy)
