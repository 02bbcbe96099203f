"""Boxes and their counts. `candidates.py` says what the logits hold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a import losses
from m2a.errors import DataError
from m2a.tasks.base import Guess, Task
from m2a.tasks.candidates import Candidates
from m2a.tasks.framing import Framing, Size

PYRAMID_DETECTOR = "m2a.models.pyramid_detector:PyramidDetector"
FOUND = 0.5  # the confidence from which the guard and the metrics count a box
LEAST_CONFIDENCE = 1e-9  # under it, a candidate only pads the tensor
BEST_BOXES = 3  # their mean confidence is the frame's
CONFIDENCE_FLOOR = 0.05  # so that empty frames are all alike, whatever is faintly seen in them
BOX_WEIGHT = 5  # against the classes' cross-entropy, as in DETR's training


@dataclass(frozen=True)
class Detection(Guess):
    box: tuple[float, float, float, float]  # left, top, right, bottom, in the frame's pixels


@dataclass(frozen=True)
class Detections:
    boxes: list[Detection]  # the most confident first
    counts: dict[str, int]  # of the classes that were found


class ObjectDetection(Task):
    name = "detection"
    dense = False
    default_threshold = FOUND
    update_share = 0.1  # larger updates cost DETR accuracy
    training_batch_size = 4

    def network(self, architecture: str, arguments: dict[str, Any], classes: int) -> Any:
        # By name, since that module imports this package, and timm takes seconds.
        return resolve_name(PYRAMID_DETECTOR)(architecture, arguments, classes)

    def with_new_head(
        self, classifier: Any, architecture: str, arguments: dict[str, Any], classes: int
    ) -> Any:
        classifier.reset_classifier(0)
        network = self.network(architecture, arguments, classes)
        network.start_from(classifier)
        return network

    def head(self, network: Any) -> None:
        """It has one for classes and one for boxes."""

    def features(self, network: Any, images: Tensor) -> Any:
        return network.backbone(images)

    def read(self, logits: Tensor, labels: list[str], size: Size, top_k: int) -> Detections:
        return self.answer(logits, labels, Framing(size), top_k, None)

    def answer(
        self,
        logits: Tensor,
        labels: list[str],
        framing: Framing,
        top_k: int,
        threshold: float | None,
    ) -> Detections:
        found = Candidates.of(logits[None])
        confidences, rows = found.confidences[0].sort(descending=True, stable=True)
        rows = rows[confidences >= max(FOUND if threshold is None else threshold, LEAST_CONFIDENCE)]
        corners = found.corners[0, rows].double().clamp(0, 1) * torch.tensor(framing.seen_size * 2)
        corners = (corners + torch.tensor(framing.origin * 2)).round(decimals=2)
        each = zip(
            found.classes[0, rows].tolist(), confidences.tolist(), corners.tolist(), strict=False
        )
        boxes = [Detection(labels[index], index, sure, tuple(box)) for index, sure, box in each]
        return Detections(boxes, dict(Counter(box.label for box in boxes)))

    def pair(self, *_: Any, **__: Any) -> NoReturn:
        raise DataError("a detector is scored on boxes, by `m2a replay folder`")

    score = results = pair

    # For each candidate

    def probabilities(self, logits: Tensor) -> Tensor:
        return Candidates.of(logits).log_odds.mT.sigmoid()

    def classes(self, logits: Tensor) -> Tensor:
        return Candidates.of(logits).classes

    def cross_entropy(self, logits: Tensor, target_logits: Tensor) -> Tensor:
        """From each of the target's candidates to its partner: in class, and in place."""
        targets, ours = Candidates.of(target_logits), Candidates.of(logits)
        rows, paired = targets.match(ours)
        partners = ours.take(rows)
        in_class = F.binary_cross_entropy_with_logits(
            partners.log_odds, targets.log_odds.sigmoid(), reduction="none"
        )
        in_place = (partners.corners - targets.corners).abs().sum(2)
        return paired * (in_class.sum(2) + BOX_WEIGHT * targets.confidences * in_place)

    def entropy(self, logits: Tensor) -> Tensor:
        """Of whether the candidate is an object of its best class."""
        best = Candidates.of(logits).best_log_odds
        return F.binary_cross_entropy_with_logits(best, best.sigmoid(), reduction="none")

    def pseudo_label_loss(self, logits: Tensor) -> Tensor:
        return -F.logsigmoid(Candidates.of(logits).best_log_odds.abs())

    def largest_gap(self, logits: Tensor, other: Tensor) -> float:
        """Also in a box's edges. Candidates that nearly tie may come in either order."""

        def values(logits: Tensor) -> Tensor:
            found = Candidates.of(logits)
            edges = found.corners * found.confidences[..., None]
            return torch.cat([found.log_odds.sigmoid(), edges], 2).sort(1).values

        return (values(logits) - values(other)).abs().max().item()

    # For each frame

    def confidence(self, logits: Tensor) -> Tensor:
        confidences = Candidates.of(logits).confidences
        best = confidences.topk(min(BEST_BOXES, confidences.shape[1])).values
        return best.mean(1).clamp(min=CONFIDENCE_FLOOR)

    def clarity(self, logits: Tensor) -> Tensor:
        """The expected number of objects. In noise a detector sees fewer, but is as sure."""
        return Candidates.of(logits).confidences.sum(1) + FOUND

    def margins(self, logits: Tensor) -> Tensor:
        """Candidates have no fixed places to compare, so a frame has one margin."""
        return self.confidence(logits)

    def agreement(self, logits: Tensor, other: Tensor) -> Tensor:
        """The share of both models' boxes that the other has too. Empty frames agree."""
        ours, theirs = Candidates.of(logits), Candidates.of(other)
        rows, paired = ours.match(theirs)
        partners = theirs.take(rows)
        found = ours.confidences.minimum(partners.confidences) >= FOUND
        shared = (paired & found & (ours.classes == partners.classes)).sum(1)
        boxes = self.object_counts(logits) + self.object_counts(other)
        return torch.where(boxes > 0, 2 * shared / boxes, 1.0)

    def main_class(self, logits: Tensor) -> Tensor:
        return Candidates.of(logits).log_odds.amax(1).argmax(1)

    def frame_probabilities(self, logits: Tensor) -> Tensor:
        """Each class's most confident box."""
        return self.probabilities(logits).amax(2)

    def object_counts(self, logits: Tensor) -> Tensor:
        return (Candidates.of(logits).confidences >= FOUND).sum(1).float()

    # For a batch, by class

    def class_shares(self, logits: Tensor) -> Tensor:
        """Of the boxes, so an empty scene has none."""
        counts = self._found_by_class(logits).gt(0).sum((0, 1))
        return counts / counts.sum().clamp(min=1)

    def mean_probabilities(self, logits: Tensor) -> Tensor:
        summed = self._found_by_class(logits).sum(1)
        return (summed / summed.sum(1, keepdim=True).clamp(min=1)).mean(0)

    def votes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        confidences = self._found_by_class(logits)
        weights = 1 / self.object_counts(logits).clamp(min=1)
        return weights @ confidences.gt(0).sum(1).float(), weights @ confidences.sum(1)

    def _found_by_class(self, logits: Tensor) -> Tensor:
        """(frames, candidates, classes): a found box's confidence at its class, and else 0."""
        found = Candidates.of(logits)
        confidences = found.confidences * (found.confidences >= FOUND)
        return F.one_hot(found.classes, found.log_odds.shape[2]) * confidences[..., None]

    # Over a batch's views

    def entropy_loss(self, views: Sequence[Tensor]) -> Tensor:
        """Of found boxes only. The many faint candidates would teach it to see nothing."""
        return losses.entropy_loss(
            views, lambda view: self.entropy(view) * (Candidates.of(view).confidences >= FOUND)
        )

    def ranking_loss(self, views: Sequence[Tensor]) -> Tensor:
        return losses.ranking_loss(views, lambda view: self.frame_mean(self.entropy(view)))


DETECTION = ObjectDetection()
