"""Frames that have been answered, and wait to be learned from."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from m2a.errors import SnapshotError
from m2a.models.model import Model
from m2a.stored import Record, Stored

MOST_PENDING = 1024  # in a snapshot


@dataclass(frozen=True)
class PendingFrames(Stored):
    """Frames as they came, with the logits of the model that answered them, all on the CPU."""

    frames: Tensor  # uint8 (frames, 3, height, width)
    logits: Tensor
    by_frozen: Tensor  # bool (frames,)

    @classmethod
    def empty(cls, model: Model) -> Self:
        frames = torch.empty(0, 3, *model.preprocessing.size, dtype=torch.uint8)
        return cls(frames, torch.empty(0, *model.logits_shape), torch.empty(0, dtype=torch.bool))

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Tensor | list[int] | slice) -> "PendingFrames":
        # Copied, since a slice would keep the whole batch alive.
        return PendingFrames(*(tensor[rows].clone() for tensor in vars(self).values()))

    def __add__(self, later: "PendingFrames") -> "PendingFrames":
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return PendingFrames(*map(torch.cat, pairs)) if len(self) else later

    def evenly_spaced(self, count: int) -> "PendingFrames":
        return self[torch.arange(count) * len(self) // count]

    def load_state_dict(self, record: Record) -> Self:
        frames = record.values[f"{record.prefix}frames"]
        if frames.shape[1:] != self.frames.shape[1:]:  # saved at another --image-size
            for name in vars(self):
                record.pop(name)
            return self
        if len(frames) > MOST_PENDING:
            raise SnapshotError(f"the snapshot holds over {MOST_PENDING} frames")
        likes = {name: t.new_empty(len(frames), *t.shape[1:]) for name, t in vars(self).items()}
        return type(self)(*(record.take(name, like) for name, like in likes.items()))
