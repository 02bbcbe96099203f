"""One run's scores so far."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from evaluation.play import Batch
from evaluation.protocols import Stage
from evaluation.results import Run
from evaluation.scoring.base import Scorer

# A run's figures, and those of its domains whose means they are.
MEANS = {
    "mean_error": "error",
    "mean_iou": "mean_iou",
    "calibration_error": "calibration_error",
    "mean_ap": "ap",
    "mean_ap50": "ap50",
    "mean_count_error": "count_error",
}


@dataclass
class Scorecard:
    stages: Sequence[Stage]
    scorer: Scorer
    batches: int = 0
    frames: int = 0
    seconds: float = 0.0
    passes: list[int] = field(default_factory=lambda: [0, 0])  # forward and backward

    def __post_init__(self) -> None:
        frames = defaultdict[str, list[object]](list)
        for stage in (stage for stage in self.stages if stage.scored):
            frames[stage.name] += stage.frames
        self.domains = {name: self.scorer.new_score(each) for name, each in frames.items()}

    def add(self, batch: Batch) -> None:
        frames, (forward, backward) = len(batch.answers), batch.passes
        self.batches += 1
        self.frames += frames
        self.seconds += batch.seconds
        self.passes = [self.passes[0] + frames + forward, self.passes[1] + backward]
        for answer in batch.answers if batch.stage.scored else []:
            self.domains[batch.stage.name].add(answer)

    def scores(self) -> Run:
        """Means weigh every domain alike."""
        domains = [
            {"name": name, "samples": len(score.frame_errors), **score.figures()}
            for name, score in self.domains.items()
        ]
        means = {mean: key for mean, key in MEANS.items() if key in domains[0]}
        return {
            **{mean: fmean(domain[key] for domain in domains) for mean, key in means.items()},
            "domains": domains,
            "seconds": round(self.seconds, 3),
            "forward_passes": self.passes[0] / self.frames,
            "backward_passes": self.passes[1] / self.frames,
            "stages": [{"name": s.name, "frames": len(s.frames)} for s in self.stages if s.scored],
            "frame_errors": {name: d.frame_errors.hex() for name, d in self.domains.items()},
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "counts": [self.batches, self.frames, self.seconds, self.passes],
            "domains": {n: [*d.to_json(), d.frame_errors.hex()] for n, d in self.domains.items()},
        }

    def restore(self, stored: Mapping[str, Any]) -> None:
        self.batches, self.frames, self.seconds, self.passes = stored["counts"]
        for name, domain in self.domains.items():
            *own, errors = stored["domains"][name]
            domain.restore(own)
            domain.frame_errors = bytearray.fromhex(errors)
