"""A batch as a model takes it: its pixels, when each frame was taken, and where it came from."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from m2a.media.framing import Framing
from m2a.media.resizing import resized


@dataclass(frozen=True)
class Frames:
    pixels: Tensor  # uint8 (frames, 3, height, width), on the CPU
    times: Sequence[float]  # of their capture, in seconds
    framings: Sequence[Framing]
    aspects: Sequence[float]  # that they had before they were stacked
    are_timed: bool = False  # by their camera, and not on arrival

    @classmethod
    def of(cls, pixels: Tensor) -> Self:
        """Pixels that are their own pictures, taken now."""
        count, (height, width) = len(pixels), pixels.shape[2:]
        whole = Framing((width, height))
        return cls(pixels, [time.time()] * count, [whole] * count, [width / (height or 1)] * count)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Sequence[int]) -> "Frames":
        """A copy, since a view would keep the whole batch alive."""
        return Frames(
            self.pixels[list(rows)],
            [self.times[row] for row in rows],
            [self.framings[row] for row in rows],
            [self.aspects[row] for row in rows],
        )

    def __add__(self, later: "Frames") -> "Frames":
        return Frames(
            joined(resized(self.pixels, later.pixels.shape[2:]), later.pixels),
            [*self.times, *later.times],
            [*self.framings, *later.framings],
            [*self.aspects, *later.aspects],
        )

    def with_pixels(self, pixels: Tensor) -> Self:
        return self if pixels is self.pixels else replace(self, pixels=pixels)


def joined(earlier: Tensor, later: Tensor) -> Tensor:
    """By NumPy. torch would wake its threads, which then spin on cores that ONNX Runtime needs."""
    return torch.from_numpy(np.concatenate([earlier.numpy(), later.numpy()]))


def evenly_spaced(count: int, among: int) -> list[int]:
    return [place * among // count for place in range(count)]
