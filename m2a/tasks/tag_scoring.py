"""Scoring and training a multi-label classifier against the true tags."""

from typing import Any, NoReturn

import torch.nn.functional as F
from torch import Tensor

from m2a.data.scores import TagTally, Tally
from m2a.errors import DataError
from m2a.tasks.classification import Classification


class TagScoring(Classification):
    def pair(self, *_: Any, **__: Any) -> NoReturn:
        raise DataError("a multi-label classifier is scored on tags, by `m2a replay folder`")

    def results(self, tally: Tally, labels: list[str], calibration_error: float) -> dict[str, Any]:
        """Without the calibration error, since the best tag's confidence isn't that of the set."""
        assert isinstance(tally, TagTally)
        by_class = {
            "class_precision": tally.class_precisions,
            "class_recall": tally.class_recalls,
            "class_f1": tally.class_f1s,
        }
        return {key: {labels[i]: v for i, v in each.items()} for key, each in by_class.items()}

    def supervised_loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """`targets` has a 0 or a 1 for each class."""
        return F.binary_cross_entropy_with_logits(logits, targets.float()), (logits >= 0).long()
