"""Glimpses with their labels."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from m2a.teaching.glimpses import KEPT_CLASSES, Glimpses

NO_CLASS = -1


@dataclass(frozen=True)
class Examples(Glimpses):
    """The oldest first."""

    keys: Tensor  # by which a label is replaced or taken back
    truths: Tensor  # each one's classes, padded with NO_CLASS
    changed: Tensor  # the share of the stream's answers that each label changed as it came

    @classmethod
    def labelled(
        cls, seen: Glimpses, keys: Sequence[int], truths: Sequence[Collection[int]]
    ) -> Self:
        padded = [[*sorted(each), *[NO_CLASS] * KEPT_CLASSES][:KEPT_CLASSES] for each in truths]
        return cls(
            *(seen.features, seen.classes, seen.scores),
            keys=torch.tensor(keys, dtype=torch.long),
            truths=torch.tensor(padded, dtype=torch.int).view(-1, KEPT_CLASSES),
            changed=torch.zeros(len(seen)),
        )

    def without(self, keys: Collection[int]) -> Self:
        return self._where(~self._has(keys))

    def by_key(self, keys: Collection[int]) -> dict[int, set[int]]:
        """The classes of those that it has."""
        has = self._has(keys)
        rows = zip(self.keys[has].tolist(), self.truths[has].tolist(), strict=True)
        return {key: set(truth) - {NO_CLASS} for key, truth in rows}

    def renumbered(self, places: Sequence[int]) -> Self:
        """`places` has each class's new index. A label whose only class has none is dropped."""
        truths = torch.tensor([*places, NO_CLASS], dtype=torch.int)[self.truths]
        is_lost = (truths.amax(1) == NO_CLASS) & (self.truths.amax(1) != NO_CLASS)
        return replace(self, truths=truths)._where(~is_lost)

    def _has(self, keys: Collection[int]) -> Tensor:
        return torch.isin(self.keys, torch.tensor(list(keys), dtype=torch.long))

    def _where(self, is_kept: Tensor) -> Self:
        return self if is_kept.all() else self[is_kept.nonzero()[:, 0]]


def marked(truths: Tensor, classes: int) -> Tensor:
    """A 0 or a 1 for each class."""
    return torch.zeros(truths.shape[0], classes + 1).scatter(1, truths.long() + 1, 1)[:, 1:]


def key_of(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=6).digest())


def picture_key(pixels: Tensor) -> int:
    return key_of(pixels.numpy().tobytes())
