"""What is remembered of a frame: its features, and its best classes' scores. That is no footage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.errors import SnapshotError
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.stored import Record, Stored

MOST_FEATURES = 1024
KEPT_CLASSES = 16
MOST_ROWS = 2000  # of one table, which bounds the time of a fit


@dataclass(frozen=True)
class Glimpses(Stored):
    """A table: every field has a row for each frame."""

    features: Tensor  # int8; only their direction counts
    classes: Tensor  # the best first
    scores: Tensor  # of those, as in `tasks/soft_scores.py`

    @classmethod
    def of(cls, model: Model, output: Output) -> "Glimpses":
        """From the answer as it would be without teaching."""
        scores, classes = model.task.soft.of(output.logits.nan_to_num(0, 0, 0)).topk(_kept(model))
        features = directions(model, output)
        largest = features.abs().amax(1, keepdim=True).clamp(min=1e-12)
        return Glimpses((127 * features / largest).round().char(), classes.int(), scores)

    @classmethod
    def empty(cls, model: Model) -> "Glimpses":
        features = torch.empty(0, feature_width(model), dtype=torch.int8)
        scores = torch.empty(0, _kept(model))
        return Glimpses(features, scores.int(), scores)

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: Sequence[int] | Tensor) -> Self:
        rows = torch.as_tensor(rows, dtype=torch.long)
        return replace(self, **{name: column[rows] for name, column in self.state_dict().items()})

    def __add__(self, later: Self) -> Self:
        return self.joined([later])

    def joined(self, later: Sequence[Self]) -> Self:
        names, parts = self.state_dict(), [self, *later]
        return replace(self, **{n: torch.cat([getattr(part, n) for part in parts]) for n in names})

    @property
    def directions(self) -> Tensor:
        return F.normalize(self.features.float())

    def all_scores(self, classes: int) -> Tensor:
        """The classes that weren't kept score 0."""
        return torch.zeros(len(self), classes).scatter_(1, self.classes.long(), self.scores)

    def load_state_dict(self, record: Record) -> Self:
        count = len(record.values[f"{record.prefix}features"])
        if count > MOST_ROWS:
            raise SnapshotError(f"the snapshot holds over {MOST_ROWS} labels")
        likes = {n: like.new_empty(count, *like.shape[1:]) for n, like in self.state_dict().items()}
        return replace(self, **{name: record.take(name, like) for name, like in likes.items()})


def feature_width(model: Model) -> int:
    return min(model.feature_count or len(model.labels), MOST_FEATURES) * model.task.is_teachable


def directions(model: Model, output: Output) -> Tensor:
    """Of unit length. Where a model gives no features, its scores must do."""
    given, width = output.features, feature_width(model)
    if given is None:
        given = output.logits - output.logits.mean(1, keepdim=True) * model.task.one_class_per_frame
    values = given.flatten(1).float().nan_to_num(0, 0, 0).clamp(-1e9, 1e9)
    if values.shape[1] != width:  # a count sketch, which keeps distances nearly as they are
        folds = math.ceil(values.shape[1] / width)
        values = F.pad(values, (0, folds * width - values.shape[1]))
        values = (values.view(-1, folds, width) * _signs(folds, width)).sum(1)
    return F.normalize(values)


def _kept(model: Model) -> int:
    return min(len(model.labels), KEPT_CLASSES)


@lru_cache(maxsize=8)
def _signs(folds: int, width: int) -> Tensor:
    """By arithmetic, since stored features must outlast any change to torch's generator."""
    places = torch.arange(1, folds * width + 1) % 65_521
    return (places**3 % 65_521 % 2 * 2 - 1).view(folds, width).float()
