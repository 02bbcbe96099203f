"""What the classifier has made of each live track's crops."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import torch
from torch import Tensor

from m2a.errors import SnapshotError
from m2a.models.backends.base import Output
from m2a.stored import NOT_STORED, Record, Stored
from m2a.tracking.tracker import MOST_TRACKS

MOST_CROPS = 8
KEPT_WEIGHT = 0.1
LEAST_WEIGHT, SURE_LEAD = 2, 6  # in whole crops, and in their summed logits


@dataclass(frozen=True)
class Vote:
    key: int  # that of the track's label, if it gets one
    logits: Tensor  # the crops' weighted sums
    directions: Tensor
    weight: float = 0.0
    crops: int = 0
    area: float = 0.0  # of the largest one
    cropped_at: int = 0  # the last one's place among the track's boxes
    boxes: int = 0
    seen_at: float = 0.0  # the time of the last of those
    is_missed: bool = False  # in a frame since
    is_reviewed: bool = False  # whether a crop has had its chance to be kept for review

    @property
    def is_settled(self) -> bool:
        best, second = self.logits.topk(2).values.tolist()
        is_sure = self.weight >= LEAST_WEIGHT and best - second >= SURE_LEAD
        return is_sure or self.crops >= MOST_CROPS

    def after_absence(self) -> Self:
        """What comes back may be another thing that looks alike, so old crops only break ties."""
        share = min(KEPT_WEIGHT / self.weight, 1)
        kept = {name: share * getattr(self, name) for name in ("logits", "directions", "weight")}
        return replace(self, crops=0, area=0.0, **kept)

    def with_crop(self, logits: Tensor, directions: Tensor, weight: float, area: float) -> Self:
        return replace(
            self,
            logits=self.logits + weight * logits,
            directions=self.directions + weight * directions,
            weight=self.weight + weight,
            crops=self.crops + 1,
            area=max(self.area, area),
        )


def mean_of(votes: Sequence[Vote]) -> Output:
    """Each track as if it were one frame, so that one label teaches all of its crops."""
    logits = torch.stack([vote.logits / vote.weight for vote in votes])
    return Output(logits, torch.stack([vote.directions for vote in votes]))


@dataclass(frozen=True)
class Votes(Stored):
    blank: Vote = field(metadata=NOT_STORED)
    by_track: Mapping[int, Vote] = field(default_factory=dict)

    @classmethod
    def start(cls, classes: int = 0, features: int = 0) -> Self:
        return cls(Vote(0, torch.zeros(classes), torch.zeros(features)))

    def of(self, tracks: Collection[int]) -> Self:
        return replace(self, by_track={n: v for n, v in self.by_track.items() if n in tracks})

    def state_dict(self) -> dict[str, Any]:
        return _columns(self.by_track.keys(), self.by_track.values()) if self.by_track else {}

    def load_state_dict(self, record: Record) -> Self:
        if (count := len(record.values[f"{record.prefix}track"])) > MOST_TRACKS:
            raise SnapshotError("the snapshot holds too many tracks")
        likes = _columns([0] * count, [self.blank] * count).items()
        stored = (record.take(name, like) for name, like in likes)
        rows = zip(*(each.tolist() if each.ndim == 1 else each for each in stored), strict=True)
        by_track = {track: Vote(*values) for track, *values in rows}
        if any(vote.weight < 1e-3 for vote in by_track.values()):
            raise SnapshotError("the snapshot's tracks hold impossible values")
        return replace(self, by_track=by_track)


def _columns(tracks: Collection[int], votes: Collection[Vote]) -> dict[str, Tensor]:
    def column(name: str, kind: Any) -> Tensor:
        values = [getattr(vote, name) for vote in votes]
        return torch.stack(values) if kind is Tensor else torch.tensor(values, dtype=kind)

    return {"track": torch.tensor(list(tracks))} | {
        each.name: column(each.name, each.type) for each in fields(Vote)
    }
