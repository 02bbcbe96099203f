"""Learning nothing from a frame that is blank, mere noise, or the same as the last one."""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.base_settings import switch
from m2a.stages.base import Stage

THUMBNAIL = 16
FLAT_LEVELS = 0.5  # grey levels of 255
LEAST_STRUCTURE = 0.2  # correlation of neighbouring thumbnail cells; noise has none
NOTABLE_SKIPS = 4


@dataclass(frozen=True)
class FrameFilter(Stage):
    name = "frame_filter"
    Settings = switch(name, "learn nothing from blank or repeated frames")
    guard_part = "sift"

    last_thumbnail: Tensor = field(default_factory=lambda: torch.zeros(THUMBNAIL, THUMBNAIL))
    skipped_in_a_row: int = 0

    def filter(self, frames: Tensor) -> tuple[list[int], Self]:
        thumbnails = F.adaptive_avg_pool2d(frames.float().mean(1), THUMBNAIL)
        last, skipped, kept = self.last_thumbnail, self.skipped_in_a_row, []
        for row, thumbnail in enumerate(thumbnails):
            if _is_blank(thumbnail) or (thumbnail - last).abs().max() < FLAT_LEVELS:
                skipped += 1
            else:
                last, skipped = thumbnail.clone(), 0
                kept.append(row)
        return kept, replace(self, last_thumbnail=last, skipped_in_a_row=skipped)

    def explain(self, adapted_answers: bool) -> str:
        if (skipped := self.skipped_in_a_row) < NOTABLE_SKIPS:
            return ""
        return f"The last {skipped} frames were blank or repeated, so learning is paused."


def _is_blank(thumbnail: Tensor) -> bool:
    # The nine most unusual cells are ignored, so a black frame with a timestamp is still blank.
    if (thumbnail - thumbnail.median()).abs().flatten().topk(10).values[-1] < FLAT_LEVELS:
        return True
    cells = thumbnail - thumbnail.mean()
    neighbours = (cells[1:] * cells[:-1]).mean() + (cells[:, 1:] * cells[:, :-1]).mean()
    return bool(neighbours / 2 < LEAST_STRUCTURE * cells.square().mean())
