"""One class for each frame. Tags and masks are tallied by class in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from evaluation.scoring.base import Answer, Reply, Scorer, truths_of
from m2a.data.labels import match_labels
from m2a.data.samples import Sample
from m2a.data.scores import Tally
from m2a.data.tags import refuse_tags

CALIBRATION_BINS = 15


@dataclass
class ClassScorer(Scorer):
    tally_type: ClassVar[type[Tally]] = Tally

    def __post_init__(self) -> None:
        self.tally = self.tally_type(len(self.labels))
        self.overconfidence = np.zeros(CALIBRATION_BINS)  # confidence less correctness, summed

    def truths(self, samples: Sequence[Sample]) -> Sequence[Any]:
        advice = "serve a multi-label model, such as `m2a finetune` trains on this data"
        refuse_tags(((sample.path, sample.truth) for sample in samples), advice)
        refusal = "a classifier is scored on classes, and this data has masks"
        names = truths_of(samples, str, refusal)
        indices = match_labels(names, self.labels)
        return [indices[name] for name in names]

    def read(self, truth: Any, reply: Reply, sent: bytes) -> Answer:
        error = 100.0 * (reply["index"] != truth)
        return Answer(np.array(truth), np.array(reply["index"]), error, reply["confidence"])

    def add(self, answer: Answer) -> None:
        self.tally.add(answer.truth, answer.predicted)
        place = min(int(answer.confidence * CALIBRATION_BINS), CALIBRATION_BINS - 1)
        self.overconfidence[place] += answer.confidence - (1 - answer.error / 100)

    def figures(self) -> dict[str, Any]:
        return {
            "error": self.tally.error,
            "calibration_error": 100 * abs(self.overconfidence).sum() / self.tally.true.sum(),
            "class_recall": self.by_label(self.tally.class_recalls),
        }

    def to_json(self) -> list[Any]:
        return [[row.tolist() for row in vars(self.tally).values()], self.overconfidence.tolist()]

    def restore(self, stored: list[Any]) -> None:
        counts, self.overconfidence[:] = stored
        for row, counted in zip(vars(self.tally).values(), counts, strict=True):
            row[:] = counted
