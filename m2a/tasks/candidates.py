"""A detector's output as one tensor, and pairing the boxes of two such outputs.

The tensor is (frames, classes + 4, candidates). A candidate has the log-odds of each class, and
then its box: left, top, right and bottom, as shares of the frame.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

ABSENT = -30.0  # the log-odds of a class that a candidate doesn't stand for
LEAST_OVERLAP = 0.5  # intersection over union, for two boxes to be one object


@dataclass(frozen=True)
class Candidates:
    log_odds: Tensor  # (frames, candidates, classes)
    corners: Tensor  # (frames, candidates, 4)

    @classmethod
    def of(cls, logits: Tensor) -> Self:
        return cls(logits[:, :-4].mT, logits[:, -4:].mT)

    @classmethod
    def with_competing_classes(cls, logits: Tensor, corners: Tensor) -> Self:
        """The last class of `logits` is "no object"."""
        return cls(logits.softmax(2)[..., :-1].clamp(1e-12, 1 - 1e-7).logit(), corners)

    @classmethod
    def with_one_class_each(
        cls, log_odds: Tensor, indices: Tensor, corners: Tensor, classes: int
    ) -> Self:
        own = indices[..., None] == torch.arange(classes, device=indices.device)
        return cls(torch.where(own, log_odds[..., None], ABSENT), corners)

    @property
    def logits(self) -> Tensor:
        return torch.cat([self.log_odds, self.corners], 2).transpose(1, 2)  # ONNX lacks `mT`

    @property
    def best_log_odds(self) -> Tensor:
        return self.log_odds.amax(2)

    @property
    def confidences(self) -> Tensor:
        return self.best_log_odds.sigmoid()

    @property
    def classes(self) -> Tensor:
        return self.log_odds.argmax(2)

    def take(self, rows: Tensor) -> "Candidates":
        parts = (part.take_along_dim(rows[..., None], 1) for part in (self.log_odds, self.corners))
        return Candidates(*parts)

    @torch.no_grad()
    def match(self, others: "Candidates") -> tuple[Tensor, Tensor]:
        """For each candidate, the index of its likest among `others`, and whether they are a pair.

        In a pair, each is the other's likest. So an object that a mask hides has no partner.
        """
        overlaps = _overlaps(self.corners, others.corners)
        theirs = others.log_odds.mT.take_along_dim(self.classes[..., None], 1).sigmoid()
        likeness = overlaps - (self.confidences[..., None] - theirs).abs() / 2
        partners = likeness.argmax(2)
        own = torch.arange(partners.shape[1], device=partners.device)
        mutual = likeness.argmax(1).gather(1, partners) == own
        overlap = overlaps.take_along_dim(partners[..., None], 2)[..., 0]
        return partners, mutual & (overlap >= LEAST_OVERLAP)


def _overlaps(ours: Tensor, theirs: Tensor) -> Tensor:
    """Intersection over union within each frame. torchvision's has no batches before 0.24."""
    ours, theirs = ours[:, :, None], theirs[:, None]
    shared = _area(ours[..., :2].maximum(theirs[..., :2]), ours[..., 2:].minimum(theirs[..., 2:]))
    union = _area(*ours.split(2, -1)) + _area(*theirs.split(2, -1)) - shared
    return shared / union.clamp(min=1e-9)


def _area(starts: Tensor, ends: Tensor) -> Tensor:
    return (ends - starts).clamp(min=0).prod(-1)
