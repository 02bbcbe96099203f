"""One class for each frame. Logits are (frames, classes)."""

from typing import Any

import numpy as np
from torch import Tensor

from m2a.data.masks import Mask
from m2a.errors import DataError
from m2a.media.framing import Framing
from m2a.tasks.base import Scoring, Task
from m2a.tasks.results import Guess, Prediction, Reporting


class ClassScoring(Scoring):
    def pair(self, truth: int | Mask, reply: dict[str, Any], classes: int) -> tuple[Any, Any]:
        if isinstance(truth, Mask):
            raise DataError("a classifier is scored on classes, and this data has masks")
        return np.array(truth), np.array(reply["index"])


class Classification(Task):
    name = "classification"
    gives = "class"
    Scoring = ClassScoring

    def read(
        self, logits: Tensor, labels: list[str], framing: Framing, reporting: Reporting, top_k: int
    ) -> Prediction:
        top = best_guesses(self.probabilities(logits[None])[0], labels, top_k)
        uncertain = None if reporting.threshold is None else top[0].confidence < reporting.threshold
        return Prediction(**vars(top[0]), top=top, uncertain=uncertain)


def best_guesses(probabilities: Tensor, labels: list[str], count: int) -> list[Guess]:
    confidences, indices = probabilities.topk(min(count, len(labels)))
    ranked = zip(indices.tolist(), confidences.tolist(), strict=True)
    return [Guess(labels[index], index, confidence) for index, confidence in ranked]
