"""Where the part that a model sees lies in its frame."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from m2a.media.roi import Roi

Size = tuple[int, int]  # width, height
Region = tuple[int, int, int, int]  # left, top, right, bottom


@dataclass(frozen=True)
class Framing:
    size: Size  # of the upright frame as it came
    region: Region | None = None  # in its pixels; None is all of it
    roi: Roi | None = None  # the same, in shares of the camera's frame

    @classmethod
    def of(cls, size: Size, roi: Roi | None) -> Self:
        """`roi` is in shares of the frame. The region has at least one pixel."""
        if roi is None:
            return cls(size)
        width, height = size
        left, top = min(round(roi[0] * width), width - 1), min(round(roi[1] * height), height - 1)
        right, bottom = max(round(roi[2] * width), left + 1), max(round(roi[3] * height), top + 1)
        return cls(size, (left, top, right, bottom), roi)

    @property
    def origin(self) -> tuple[int, int]:
        return self.region[:2] if self.region else (0, 0)

    @property
    def seen_size(self) -> Size:
        left, top, right, bottom = self.region or (0, 0, *self.size)
        return right - left, bottom - top

    def in_frame(self, points: np.ndarray) -> np.ndarray:
        """From shares of the seen part to shares of the camera's frame."""
        start, end = np.reshape(self.roi or (0, 0, 1, 1), (2, 2))
        moved: np.ndarray = start + points * (end - start)
        return moved

    def crop(self, image: Image.Image) -> Image.Image:
        """The seen part of the frame, which may have been decoded at a reduced size."""
        if self.region is None:
            return image
        shares: Any = [edge / side for edge, side in zip(self.region, self.size * 2, strict=True)]
        return image.crop(self.of(image.size, shares).region)
