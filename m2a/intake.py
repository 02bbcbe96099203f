"""What a stream notes as it answers, and the frames that wait to be learned from."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from m2a.guard.continuity import Continuity
from m2a.losses import entropy
from m2a.monitor import weight_of

DARK_LEVEL = 32  # of 255


@dataclass(frozen=True)
class Answered:
    """Frames with the logits of the model that answered them, all on the CPU."""

    frames: Tensor  # uint8 (frames, 3, height, width)
    logits: Tensor
    by_source: Tensor  # bool (frames,)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Tensor | list[int] | slice) -> "Answered":
        # Copied, since a slice would keep the whole batch alive.
        return Answered(*(tensor[rows].clone() for tensor in vars(self).values()))

    def spread(self, count: int) -> "Answered":
        """That many frames, evenly spaced."""
        return self[torch.arange(count) * len(self) // count]

    def __add__(self, later: "Answered") -> "Answered":
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return Answered(*map(torch.cat, pairs)) if len(self) else later


def is_dark(frames: Tensor) -> Tensor:
    return frames[..., ::4, ::4].float().mean((1, 2, 3)) < DARK_LEVEL


@dataclass(frozen=True)
class Intake:
    waiting: Answered
    class_shares: Tensor
    continuity: Continuity
    frames: int = 0
    last_batch: int = 0  # its size
    entropy: float = 0.0
    dark_share: float = 0.0

    def adding(self, new: Answered, served: Tensor, keep: int | None = None) -> "Intake":
        """`served` are the logits as they left. With `keep`, only the newest frames wait on."""
        weight, classes = weight_of(len(new), self.frames), served.argmax(1).flatten()
        shares = classes.bincount(minlength=len(self.class_shares)) / len(classes)
        dark = is_dark(new.frames).float().mean().item()
        waiting = self.waiting + new
        return replace(
            self,
            waiting=waiting[-keep:] if keep else waiting,
            class_shares=self.class_shares.lerp(shares, weight),
            frames=self.frames + len(new),
            last_batch=len(new),
            entropy=self.entropy + weight * (entropy(new.logits).mean().item() - self.entropy),
            dark_share=self.dark_share + weight * (dark - self.dark_share),
        )

    def after(self, earlier: "Intake") -> "Intake":
        """Without the frames that were waiting in an earlier intake."""
        arrived = self.frames - earlier.frames
        return replace(self, waiting=self.waiting[max(0, len(self.waiting) - arrived) :])
