"""Any number of classes for each frame, its tags. Logits are (frames, classes), as log-odds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.tasks.base import Prediction
from m2a.tasks.framing import Framing, Size
from m2a.tasks.tag_scoring import TagScoring

FOUND = 0.5  # the confidence from which the guard and the class shares count a tag
CONFIDENCE_FLOOR = 0.05  # so that empty frames are all alike, whatever is faintly seen in them


@dataclass(frozen=True)
class Tagging(Prediction):
    tags: list[str]  # the classes that reach the threshold, the most confident first


class MultiLabelClassification(TagScoring):
    name = "multi-label"
    one_class_per_frame = False
    dense = False
    default_threshold = FOUND
    counted = "tags"

    def read(self, logits: Tensor, labels: list[str], size: Size, top_k: int) -> Tagging:
        return self.answer(logits, labels, Framing(size), top_k, None)

    def answer(
        self,
        logits: Tensor,
        labels: list[str],
        framing: Framing,
        top_k: int,
        threshold: float | None,
    ) -> Tagging:
        best = super().read(logits, labels, framing.seen_size, top_k)
        found = int((logits.sigmoid() >= (FOUND if threshold is None else threshold)).sum())
        tags = [labels[index] for index in logits.topk(found).indices.tolist()]
        return Tagging(**vars(replace(best, uncertain=not tags)), tags=tags)

    # For each frame, whose answer is its whole set of tags

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def classes(self, logits: Tensor) -> Tensor:
        """Whether it has each."""
        return logits.sigmoid() >= FOUND

    def cross_entropy(self, logits: Tensor, target_logits: Tensor) -> Tensor:
        """Spelled out, since entropy needs its gradient through the target too."""
        present = target_logits.sigmoid()
        return -(present * F.logsigmoid(logits) + (1 - present) * F.logsigmoid(-logits)).sum(1)

    def pseudo_label_loss(self, logits: Tensor) -> Tensor:
        return -F.logsigmoid(logits.abs()).sum(1)

    def margins(self, logits: Tensor) -> Tensor:
        """Of the class that is nearest to changing sides."""
        return logits.abs().amin(1) / logits.square().mean().sqrt().clamp(min=torch.finfo().eps)

    def confidence(self, logits: Tensor) -> Tensor:
        return super().confidence(logits).clamp(min=CONFIDENCE_FLOOR)

    def agreement(self, logits: Tensor, other: Tensor) -> Tensor:
        """The share of both models' tags that the other has too. Empty frames agree."""
        shared = (self.classes(logits) & self.classes(other)).sum(1)
        tags = self.object_counts(logits) + self.object_counts(other)
        return torch.where(tags > 0, 2 * shared / tags, 1.0)

    def are_right(self, logits: Tensor, truths: Sequence[Collection[int]]) -> Tensor:
        answers = (set(tags.nonzero()[:, 0].tolist()) for tags in self.classes(logits))
        return torch.tensor([tags == set(true) for tags, true in zip(answers, truths, strict=True)])

    def main_class(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    def object_counts(self, logits: Tensor) -> Tensor:
        return self.classes(logits).sum(1).float()

    # For a batch, by class

    def class_shares(self, logits: Tensor) -> Tensor:
        """Of the frames, so they needn't add up to 1."""
        return self.classes(logits).float().mean(0)

    def votes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        tagged = self.classes(logits).float()
        return tagged.sum(0), (tagged * logits.sigmoid()).sum(0)


MULTI_LABEL = MultiLabelClassification()
