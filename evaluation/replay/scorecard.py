"""One run's scores so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from evaluation.answers import Answered, task_of
from evaluation.box_truth import is_detector
from evaluation.protocols import Stage
from evaluation.replay.box_score import BoxScore
from evaluation.results import Run
from evaluation.tag_truth import is_multi_label
from m2a.data.scores import TagTally, Tally

CALIBRATION_BINS = 15
# A run's figures, and those of its domains whose means they are.
MEANS = {
    "mean_error": "error",
    "mean_iou": "mean_iou",
    "calibration_error": "calibration_error",
    "mean_ap": "ap",
    "mean_ap50": "ap50",
    "mean_count_error": "count_error",
}


class DomainScore:
    def __init__(self, classes: int, *, multi_label: bool = False) -> None:
        self.tally = TagTally(classes) if multi_label else Tally(classes)
        self.overconfidence = np.zeros(CALIBRATION_BINS)  # confidence less correctness, summed
        self.frame_errors = bytearray()  # in percent

    def add(self, answered: Answered) -> None:
        self.tally.add(answered.truth, answered.predicted)
        self.frame_errors.append(round(answered.error))
        place = min(int(answered.confidence * CALIBRATION_BINS), CALIBRATION_BINS - 1)
        self.overconfidence[place] += answered.confidence - (1 - answered.error / 100)

    def scores(self, model: Mapping[str, Any]) -> dict[str, Any]:
        samples = len(self.frame_errors)
        calibration_error = 100 * abs(self.overconfidence).sum() / samples
        own = task_of(model).scoring.results(self.tally, model["labels"], calibration_error)
        return {"error": self.tally.error, "samples": samples} | own

    def to_json(self) -> list[Any]:
        counts = [row.tolist() for row in vars(self.tally).values()]
        return [counts, self.overconfidence.tolist(), self.frame_errors.hex()]

    def restore(self, counts: list[list[int]], overconfidence: list[float], errors: str) -> None:
        for row, stored in zip(vars(self.tally).values(), counts, strict=True):
            row[:] = stored
        self.overconfidence[:] = overconfidence
        self.frame_errors = bytearray.fromhex(errors)


@dataclass
class Scorecard:
    stages: Sequence[Stage]
    model: Mapping[str, Any]
    batches: int = 0
    frames: int = 0
    seconds: float = 0.0
    passes: list[int] = field(default_factory=lambda: [0, 0])  # forward and backward

    def __post_init__(self) -> None:
        names = dict.fromkeys(stage.name for stage in self.stages if stage.scored)
        self.domains = {name: self._empty_score(name) for name in names}

    def _empty_score(self, domain: str) -> DomainScore | BoxScore:
        labels = self.model["labels"]
        if is_detector(self.model):
            return BoxScore(labels, [s for s in self.stages if s.scored and s.name == domain])
        return DomainScore(len(labels), multi_label=is_multi_label(self.model))

    def add(self, batch: Sequence[Answered], seconds: float, passes: tuple[int, int]) -> None:
        self.batches += 1
        self.frames += len(batch)
        self.seconds += seconds
        self.passes = [self.passes[0] + len(batch) + passes[0], self.passes[1] + passes[1]]
        for answered in batch:
            if answered.stage.scored:
                self.domains[answered.stage.name].add(answered)

    def scores(self) -> Run:
        """Means weigh every domain alike."""
        domains = [{"name": name, **d.scores(self.model)} for name, d in self.domains.items()]
        return {
            **{
                mean: fmean(d[key] for d in domains)
                for mean, key in MEANS.items()
                if key in domains[0]
            },
            "domains": domains,
            "seconds": round(self.seconds, 3),
            "forward_passes": self.passes[0] / self.frames,
            "backward_passes": self.passes[1] / self.frames,
            "stages": [{"name": s.name, "frames": len(s.frames)} for s in self.stages if s.scored],
            "frame_errors": {name: d.frame_errors.hex() for name, d in self.domains.items()},
        }

    def to_json(self) -> dict[str, Any]:
        domains = {name: domain.to_json() for name, domain in self.domains.items()}
        return {
            "counts": [self.batches, self.frames, self.seconds, self.passes],
            "domains": domains,
        }

    def restore(self, stored: Mapping[str, Any]) -> None:
        self.batches, self.frames, self.seconds, self.passes = stored["counts"]
        for name, domain in self.domains.items():
            domain.restore(*stored["domains"][name])
