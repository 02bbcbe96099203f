"""Learning nothing from a frame that is blank, mere noise, or the same as the last one."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from m2a.adapt.stages.base import Stage
from m2a.base_settings import switch
from m2a.frames import Frames
from m2a.media.picture import CELLS
from m2a.values import replace

THUMBNAIL = CELLS // 2
FLAT_LEVELS = 0.5  # grey levels of 255
LEAST_CHANGE = 0.08  # of the frame's contrast, in some cell; a sensor's noise makes less
LEAST_STRUCTURE = 0.2  # correlation of neighbouring thumbnail cells; noise has none
NOTABLE_SKIPS = 4


@dataclass(frozen=True)
class FrameFilter(Stage):
    name = "frame_filter"
    Settings = switch(name, "learn nothing from blank or repeated frames")

    last_thumbnail: Tensor = field(default_factory=lambda: torch.zeros(THUMBNAIL, THUMBNAIL))
    skipped_in_a_row: int = 0

    def filter(self, frames: Frames) -> tuple[list[int], Self]:
        cells = np.stack([picture.cells for picture in frames.pictures])
        bands = cells[:, ::2] + cells[:, 1::2]
        thumbnails = (bands[..., ::2] + bands[..., 1::2]) / 4
        least = np.maximum(FLAT_LEVELS, LEAST_CHANGE * thumbnails.std((1, 2)))
        last, kept = self.last_thumbnail.numpy(), []
        for row in np.flatnonzero(~_are_blank(thumbnails)).tolist():
            if abs(thumbnails[row] - last).max() >= least[row]:
                last = thumbnails[row]
                kept.append(row)
        skipped = len(frames) - 1 - kept[-1] if kept else self.skipped_in_a_row + len(frames)
        thumbnail = torch.from_numpy(last.copy())
        return kept, replace(self, last_thumbnail=thumbnail, skipped_in_a_row=skipped)

    def without_frames(self) -> Self:
        return replace(self, last_thumbnail=torch.zeros_like(self.last_thumbnail))

    def explain(self) -> str:
        if (skipped := self.skipped_in_a_row) < NOTABLE_SKIPS:
            return ""
        return f"The last {skipped} frames were blank or repeated, so learning is paused."


def _are_blank(thumbnails: np.ndarray) -> np.ndarray:
    levels = np.sort(thumbnails.reshape(len(thumbnails), THUMBNAIL**2))
    medians = levels[:, THUMBNAIL**2 // 2 - 1, None]
    # The nine most unusual cells are ignored, so a black frame with a timestamp is still blank.
    flat = (abs(levels - medians) >= FLAT_LEVELS).sum(1) <= 9
    cells, each = thumbnails - thumbnails.mean((1, 2), keepdims=True), (1, 2)
    down, across = cells[:, 1:] * cells[:, :-1], cells[..., 1:] * cells[..., :-1]
    noise = (down.mean(each) + across.mean(each)) / 2 < LEAST_STRUCTURE * (cells**2).mean(each)
    blank: np.ndarray = flat | noise
    return blank
