"""Frames that have been answered, and wait to be learned from."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from m2a.errors import SnapshotError
from m2a.models.model import Model
from m2a.models.preprocessing import LEAST_SIDE, resized
from m2a.stored import Record, Stored

MOST_PENDING = 1024  # in a snapshot
ANY_SIZE = (0, 0)
LONGEST_SIDE = 8192  # of such a frame in a snapshot


@dataclass(frozen=True)
class PendingFrames(Stored):
    """Frames as they came, with the logits of the model that answered them, all on the CPU."""

    frames: Tensor  # uint8 (frames, 3, height, width)
    logits: Tensor
    by_frozen: Tensor  # bool (frames,)
    aspects: Tensor  # from before they were stacked; (frames, 0) if the model takes one size

    @classmethod
    def empty(cls, model: Model) -> Self:
        free = model.preprocessing.keep_aspect
        size = ANY_SIZE if free else model.preprocessing.size
        frames, logits = (
            torch.empty(0, 3, *size, dtype=torch.uint8),
            torch.empty(0, *model.logits_shape),
        )
        aspects = torch.empty(0) if free else torch.empty(0, 0)
        return cls(frames, logits, torch.empty(0, dtype=torch.bool), aspects)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Tensor | list[int] | slice) -> "PendingFrames":
        # Copied, since a slice would keep the whole batch alive.
        return PendingFrames(*(tensor[rows].clone() for tensor in vars(self).values()))

    def __add__(self, later: "PendingFrames") -> "PendingFrames":
        if not len(self):
            return later
        earlier = replace(self, frames=resized(self.frames, later.frames.shape[2:]))
        pairs = zip(vars(earlier).values(), vars(later).values(), strict=True)
        return PendingFrames(*map(torch.cat, pairs))

    def evenly_spaced(self, count: int) -> "PendingFrames":
        return self[torch.arange(count) * len(self) // count]

    def load_state_dict(self, record: Record) -> Self:
        frames = record.values[f"{record.prefix}frames"]
        aspects = record.values.setdefault(f"{record.prefix}aspects", torch.empty(len(frames), 0))
        size = frames.shape[2:]
        free = (
            self.frames.shape[2:] == ANY_SIZE
            and LEAST_SIDE <= min(size) <= max(size) <= LONGEST_SIDE
        )
        fits = (free or size == self.frames.shape[2:]) and aspects.ndim == self.aspects.ndim
        if not fits:  # saved at another --image-size
            for name in vars(self):
                record.pop(name)
            return self
        if len(frames) > MOST_PENDING:
            raise SnapshotError(f"the snapshot holds over {MOST_PENDING} frames")
        likes = {name: t.new_empty(len(frames), *t.shape[1:]) for name, t in vars(self).items()}
        likes["frames"] = self.frames.new_empty(len(frames), 3, size[0], size[1])
        loaded = type(self)(*(record.take(name, like) for name, like in likes.items()))
        if (loaded.aspects <= 0).any():
            raise SnapshotError("the snapshot's frames must have aspects above 0")
        return loaded
