"""Any number of classes for each frame, its tags. Logits are (frames, classes), as log-odds."""

from collections.abc import Collection, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.media.framing import Framing
from m2a.results import Reporting, Tagging
from m2a.tasks.base import Learning, Scoring, Task
from m2a.tasks.classification import best_guesses
from m2a.tasks.soft_scores import OfTags

FOUND = 0.5  # the confidence from which the guard and the class shares count a tag
CONFIDENCE_FLOOR = 0.05  # so that empty frames are all alike, whatever is faintly seen in them


class TagLearning(Learning):
    def cross_entropy(self, logits: Tensor, target_logits: Tensor) -> Tensor:
        """Spelled out, since entropy needs its gradient through the target too."""
        present = target_logits.sigmoid()
        return -(present * F.logsigmoid(logits) + (1 - present) * F.logsigmoid(-logits)).sum(1)

    def pseudo_label_loss(self, logits: Tensor) -> Tensor:
        return -F.logsigmoid(logits.abs()).sum(1)

    def margins(self, logits: Tensor) -> Tensor:
        """Of the class that is nearest to changing sides."""
        return logits.abs().amin(1) / logits.square().mean().sqrt().clamp(min=torch.finfo().eps)

    def votes(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        tagged = self.task.classes(logits).float()
        return tagged.sum(0), (tagged * logits.sigmoid()).sum(0)


class TagScoring(Scoring):
    def are_right(self, logits: Tensor, truths: Sequence[Collection[int]]) -> Tensor:
        answers = (set(tags.nonzero()[:, 0].tolist()) for tags in self.task.classes(logits))
        return torch.tensor([tags == set(true) for tags, true in zip(answers, truths, strict=True)])

    def supervised_loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """`targets` has a 0 or a 1 for each class."""
        return F.binary_cross_entropy_with_logits(logits, targets.float()), (logits >= 0).long()


class MultiLabelClassification(Task):
    name = "multi-label"
    gives = counted = "tags"
    default_threshold = FOUND
    Learning, Scoring = TagLearning, TagScoring
    soft = OfTags()

    def read(
        self, logits: Tensor, labels: list[str], framing: Framing, reporting: Reporting, top_k: int
    ) -> Tagging:
        top = best_guesses(logits.sigmoid(), labels, top_k)
        found = (
            logits.sigmoid() >= (FOUND if reporting.threshold is None else reporting.threshold)
        ).sum()
        tags = [labels[index] for index in logits.topk(int(found)).indices.tolist()]
        return Tagging(**vars(top[0]), top=top, uncertain=not tags, tags=tags)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def classes(self, logits: Tensor) -> Tensor:
        """Whether a frame has each."""
        return logits.sigmoid() >= FOUND

    def class_shares(self, logits: Tensor) -> Tensor:
        """Of the frames, so they needn't add up to 1."""
        return self.classes(logits).float().mean(0)

    def confidence(self, logits: Tensor) -> Tensor:
        return super().confidence(logits).clamp(min=CONFIDENCE_FLOOR)

    def agreement(self, logits: Tensor, other: Tensor) -> Tensor:
        """The share of both models' tags that the other has too. Empty frames agree."""
        shared = (self.classes(logits) & self.classes(other)).sum(1)
        tags = self.object_counts(logits) + self.object_counts(other)
        return torch.where(tags > 0, 2 * shared / tags, 1.0)

    def main_class(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    def object_counts(self, logits: Tensor) -> Tensor:
        return self.classes(logits).sum(1).float()
