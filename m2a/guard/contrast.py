"""Giving murky frames their contrast back.

In such a frame a mask is the sharpest thing in sight, so the model learns about masks and not fish.
"""

import torch
from torch import Tensor

MURKY_SPREAD = 16  # standard deviation, in levels of 255; an ordinary photograph has 25 to 90
RESTORED_SPREAD = 48
MOST_GAIN = 16


def mostly_murky(frames: Tensor) -> bool:
    return bool((_spread(frames.float()) < MURKY_SPREAD).float().mean() > 0.5)


def restored(frames: Tensor) -> Tensor:
    """Murky frames stretched around their mean colour. The others stay as they are."""
    levels = frames.float()
    spread, mean = _spread(levels), levels.mean((2, 3), keepdim=True)
    gain = RESTORED_SPREAD / spread.clamp(min=RESTORED_SPREAD / MOST_GAIN)
    stretched = (mean + gain * (levels - mean)).round().clamp(0, 255)
    return torch.where(spread < MURKY_SPREAD, stretched, levels).to(torch.uint8)


def _spread(levels: Tensor) -> Tensor:
    departures = levels - levels.mean((2, 3), keepdim=True)
    return departures.square().mean((1, 2, 3), keepdim=True).sqrt()
