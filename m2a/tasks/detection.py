"""Boxes and their counts. `candidates.py` says what the logits hold."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.media.framing import Framing
from m2a.media.polygons import contains
from m2a.results import Detection, Detections, Reporting
from m2a.tasks import losses
from m2a.tasks.base import Learning, Scoring, Task
from m2a.tasks.candidates import Candidates
from m2a.tasks.repeats import are_repeats

FOUND = 0.5  # the confidence from which the guard and the metrics count a box
LEAST_CONFIDENCE = 1e-9  # under it, a candidate only pads the tensor
LEAST_THRESHOLD = 0.1  # under it, boxes are wanted for a ranking and not for counting
BEST_BOXES = 3  # their mean confidence is the frame's
CONFIDENCE_FLOOR = 0.05  # so that empty frames are all alike, whatever is faintly seen in them
BOX_WEIGHT = 5  # against the classes' cross-entropy, as in DETR's training


class BoxLearning(Learning):
    update_share = 0.1  # larger updates cost DETR accuracy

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
        doubt = -Candidates.of(logits).best_log_odds.abs()
        return F.softplus(doubt) - doubt * doubt.sigmoid()

    def pseudo_label_loss(self, logits: Tensor) -> Tensor:
        return -F.logsigmoid(Candidates.of(logits).best_log_odds.abs())

    def entropy_loss(self, views: Sequence[Tensor]) -> Tensor:
        """Of found boxes only. The many faint candidates would teach it to see nothing."""
        return losses.entropy_loss(
            views, lambda view: self.entropy(view) * (Candidates.of(view).confidences >= FOUND)
        )

    def ranking_loss(self, views: Sequence[Tensor]) -> Tensor:
        return losses.ranking_loss(views, lambda view: self.task.frame_mean(self.entropy(view)))

    def margins(self, logits: Tensor) -> Tensor:
        """Candidates have no fixed places to compare, so a frame has one margin."""
        return self.task.confidence(logits)

    def clarity(self, logits: Tensor) -> Tensor:
        """The expected number of objects. In noise a detector sees fewer, but is as sure."""
        return Candidates.of(logits).confidences.sum(1) + FOUND

    def mean_probabilities(self, logits: Tensor) -> Tensor:
        summed = _found_by_class(logits).sum(1)
        return (summed / summed.sum(1, keepdim=True).clamp(min=1)).mean(0)

    def votes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        confidences = _found_by_class(logits)
        weights = 1 / self.task.object_counts(logits).clamp(min=1)
        return weights @ confidences.gt(0).sum(1).float(), weights @ confidences.sum(1)


class BoxScoring(Scoring):
    training_batch_size = 4

    def largest_gap(self, logits: Tensor, other: Tensor) -> float:
        """Also in a box's edges. Candidates that nearly tie may come in either order."""

        def values(logits: Tensor) -> Tensor:
            found = Candidates.of(logits)
            edges = found.corners * found.confidences[..., None]
            return torch.cat([found.log_odds.sigmoid(), edges], 2).sort(1).values

        return (values(logits) - values(other)).abs().max().item()


class ObjectDetection(Task):
    name = "detection"
    gives = "boxes"
    counted = "objects"
    defaults: ClassVar = {"budget": 0.0}  # learning costs seven answers, and has gained nothing
    default_threshold = FOUND
    Learning, Scoring = BoxLearning, BoxScoring

    def read(
        self, logits: Tensor, labels: list[str], framing: Framing, reporting: Reporting, top_k: int
    ) -> Detections:
        """A box has its best class, and is ignored where its centre is."""
        usual, own = (
            FOUND if reporting.threshold is None else reporting.threshold,
            reporting.class_thresholds,
        )
        confidences, values = logits[:-4].amax(0).sigmoid().numpy(), logits.numpy()
        rows = np.flatnonzero(confidences >= max(min(usual, 1, *own.values()), LEAST_CONFIDENCE))
        rows = rows[np.argsort(-confidences[rows], kind="stable")]
        corners = values[-4:, rows].T.astype(float).clip(0, 1)
        for polygon in reporting.ignore:
            outside = ~contains(polygon, framing.in_frame((corners[:, :2] + corners[:, 2:]) / 2))
            rows, corners = rows[outside], corners[outside]
        pixels = (corners * (framing.seen_size * 2) + framing.origin * 2).round(2)
        found = values[:-4, rows].argmax(0).tolist(), confidences[rows].tolist(), pixels.tolist()
        boxes = [
            Detection(labels[index], index, confidence, tuple(box))
            for index, confidence, box in zip(*found, strict=True)
            if np.float32(confidence) >= own.get(labels[index], usual)
            and (reporting.classes is None or labels[index] in reporting.classes)
        ]
        if reporting.suppresses and len(boxes) > 1:
            boxes = _without_repeats(boxes, scores_all=usual < LEAST_THRESHOLD)
        return Detections(boxes, dict(Counter(box.label for box in boxes)))

    def probabilities(self, logits: Tensor) -> Tensor:
        return Candidates.of(logits).log_odds.mT.sigmoid()

    def classes(self, logits: Tensor) -> Tensor:
        return Candidates.of(logits).classes

    def class_shares(self, logits: Tensor) -> Tensor:
        """Of the boxes, so an empty scene has none."""
        log_odds = logits[:, :-4].mT.numpy()
        classes = log_odds[log_odds.max(2) >= math.log(FOUND / (1 - FOUND))].argmax(1)
        shares = np.bincount(classes, minlength=log_odds.shape[2]) / max(len(classes), 1)
        return torch.from_numpy(shares.astype(np.float32))

    def confidence(self, logits: Tensor) -> Tensor:
        """Frame by frame, since a batch is large enough to wake torch's threads."""
        confidences = torch.cat([Candidates.of(frame).confidences for frame in logits.split(1)])
        best = confidences.topk(min(BEST_BOXES, confidences.shape[1])).values
        return best.mean(1).clamp(min=CONFIDENCE_FLOOR)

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


def _without_repeats(boxes: list[Detection], scores_all: bool) -> list[Detection]:
    """Where nearly all boxes are asked for, as for AP, a found one's repeat is only ranked lower.

    It may be a second object, as in a crowd.
    """
    if not scores_all:
        return list(compress(boxes, ~are_repeats(boxes)))
    found = [box for box in boxes if box.confidence >= FOUND]
    lowered = [
        replace(box, confidence=FOUND * box.confidence) if is_repeat else box
        for box, is_repeat in zip(found, are_repeats(found), strict=True)
    ]
    return sorted(lowered + boxes[len(found) :], key=lambda box: -box.confidence)


def _found_by_class(logits: Tensor) -> Tensor:
    """(frames, candidates, classes): a found box's confidence at its class, and else 0."""
    found = Candidates.of(logits)
    confidences = found.confidences * (found.confidences >= FOUND)
    return F.one_hot(found.classes, found.log_odds.shape[2]) * confidences[..., None]
