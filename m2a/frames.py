"""A batch as a model takes it: its pixels, when each frame was taken, and where it came from."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

import numpy as np
import torch
from torch import Tensor

from m2a.media.framing import Framing
from m2a.media.picture import Picture, pictures_of
from m2a.media.resizing import resized
from m2a.values import replace


@dataclass(frozen=True)
class Frames:
    pixels: Tensor  # uint8 (frames, 3, height, width), on the CPU
    times: Sequence[float]  # of their capture, in seconds
    framings: Sequence[Framing]
    aspects: Sequence[float]  # that they had before they were stacked
    are_timed: bool = False  # by their camera, and not on arrival
    measured: list[Picture] = field(default_factory=list, compare=False)  # once they are asked for

    @classmethod
    def of(cls, pixels: Tensor) -> Self:
        """Pixels that are their own pictures, taken now."""
        count, (height, width) = len(pixels), pixels.shape[2:]
        whole = Framing((width, height))
        return cls(pixels, [time.time()] * count, [whole] * count, [width / (height or 1)] * count)

    @property
    def pictures(self) -> Sequence[Picture]:
        if not self.measured:
            measure([self])
        return self.measured

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Sequence[int]) -> "Frames":
        """A copy, since a view would keep the whole batch alive."""
        return Frames(
            torch.from_numpy(self.pixels.numpy()[list(rows)]),
            [self.times[row] for row in rows],
            [self.framings[row] for row in rows],
            [self.aspects[row] for row in rows],
            measured=[self.measured[row] for row in rows if self.measured],
        )

    def __add__(self, later: "Frames") -> "Frames":
        are_known = self.measured and self.pixels.shape[2:] == later.pixels.shape[2:]
        return Frames(
            joined(resized(self.pixels, later.pixels.shape[2:]), later.pixels),
            [*self.times, *later.times],
            [*self.framings, *later.framings],
            [*self.aspects, *later.aspects],
            measured=[*self.measured, *later.pictures] if are_known else [],
        )

    def with_pixels(self, pixels: Tensor) -> Self:
        return self if pixels is self.pixels else replace(self, pixels=pixels, measured=[])


def measure(batches: Iterable[Frames]) -> None:
    """Fill in their pictures. Those of one size are measured together, whichever camera's."""
    by_size = defaultdict[tuple[int, ...], list[Frames]](list)
    for frames in batches:
        if frames and not frames.measured:
            by_size[frames.pixels.shape[2:]].append(frames)
    for alike in by_size.values():
        parts = [frames.pixels.numpy() for frames in alike]
        pictures = iter(pictures_of(np.concatenate(parts) if len(parts) > 1 else parts[0]))
        for frames in alike:
            frames.measured[:] = list(islice(pictures, len(frames)))


def joined(earlier: Tensor, later: Tensor) -> Tensor:
    """By NumPy. torch would wake its threads, which then spin on cores that ONNX Runtime needs."""
    return torch.from_numpy(np.concatenate([earlier.numpy(), later.numpy()]))


def evenly_spaced(count: int, among: int) -> list[int]:
    return [place * among // count for place in range(count)]
