"""Frames that have been answered, and wait to be learned from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from m2a.errors import SnapshotError
from m2a.frames import Frames, joined
from m2a.models.model import Model
from m2a.models.preprocessing import LEAST_SIDE
from m2a.stored import Record, Stored

MOST_PENDING = 1024  # in a snapshot
ANY_SIZE = (0, 0)
LONGEST_SIDE = 8192  # of such a frame in a snapshot


@dataclass(frozen=True)
class PendingFrames(Stored):
    """Frames as they came, with the logits of the model that answered them, all on the CPU."""

    frames: Frames
    logits: Tensor
    by_frozen: Sequence[bool]

    @classmethod
    def empty(cls, model: Model) -> Self:
        size = ANY_SIZE if model.preprocessing.keep_aspect else model.preprocessing.size
        pixels = torch.empty(0, 3, *size, dtype=torch.uint8)
        return cls(Frames.of(pixels), torch.empty(0, *model.logits_shape), [])

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Sequence[int]) -> "PendingFrames":
        if (rows := list(rows)) == list(range(len(self))):
            return self
        by_frozen = [self.by_frozen[row] for row in rows]
        return PendingFrames(self.frames[rows], self.logits[rows], by_frozen)

    def __add__(self, later: "PendingFrames") -> "PendingFrames":
        if not self:
            return later
        logits = joined(self.logits, later.logits)
        return PendingFrames(
            self.frames + later.frames, logits, [*self.by_frozen, *later.by_frozen]
        )

    def last(self, count: int) -> "PendingFrames":
        return self[range(max(len(self) - count, 0), len(self))]

    def state_dict(self) -> dict[str, Any]:
        """Learning needs neither their times nor their places in the pictures."""
        return {
            "frames": self.frames.pixels,
            "aspects": torch.tensor(self.frames.aspects, dtype=torch.float32),
            "logits": self.logits,
            "by_frozen": torch.tensor(self.by_frozen, dtype=torch.bool),
        }

    def load_state_dict(self, record: Record) -> Self:
        stored, own = record.values[f"{record.prefix}frames"], self.state_dict()
        count, size, wanted = len(stored), stored.shape[2:], self.frames.pixels.shape[2:]
        free = wanted == ANY_SIZE and LEAST_SIDE <= min(size) <= max(size) <= LONGEST_SIDE
        if not (free or size == wanted):  # saved at another --image-size
            for name in own:
                record.pop(name)
            return self
        if count > MOST_PENDING:
            raise SnapshotError(f"the snapshot holds over {MOST_PENDING} frames")
        likes = {name: like.new_empty(count, *like.shape[1:]) for name, like in own.items()}
        likes["frames"] = self.frames.pixels.new_empty(count, 3, size[0], size[1])
        pixels, aspects, logits, by_frozen = (record.take(*each) for each in likes.items())
        if (aspects <= 0).any():
            raise SnapshotError("the snapshot's frames must have aspects above 0")
        frames = replace(Frames.of(pixels), aspects=aspects.tolist())
        return type(self)(frames, logits, by_frozen.tolist())
