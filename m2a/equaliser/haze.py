"""Lifting haze from each frame by itself, for a detector.

Fog is thin on what is near and thick on what is far, so no one filter suits a road. Each colour is
stretched to the full range of levels, and then each part of the frame a little more by its own.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

PARTS = 10  # along each side
SAMPLES = 10  # along each side of a part
PART_RANGE, PART_GAIN = 200, 1.6  # the levels that a part is stretched to, and by how much at most


def dehaze(frames: Tensor, most_gain: float, strength: float = 1.0) -> Tensor:
    """uint8 frames. It is traced into an ONNX export."""
    levels = frames.float()
    sample = F.interpolate(levels, (PARTS * SAMPLES,) * 2)
    low, high = (sign * F.max_pool2d(sign * sample, SAMPLES) for sign in (-1, 1))
    gain, shift = _stretch(
        low.amin((2, 3), True), high.amax((2, 3), True), 255, most_gain**strength
    )
    low, high = (_smoothed(gain * each + shift) for each in (low, high))
    own_gain, own_shift = _stretch(low, high, PART_RANGE, PART_GAIN**strength)
    down, across = (
        F.interpolate(torch.eye(PARTS)[None], side, mode="linear") for side in frames.shape[2:]
    )
    gain, shift = own_gain * gain, own_gain * shift + own_shift + 0.5
    gain, shift = (down[0].T @ (each @ across[0]) for each in (gain, shift))
    return shift.addcmul_(gain, levels).clamp_(0, 255).to(torch.uint8)


def _stretch(low: Tensor, high: Tensor, wanted: float, most_gain: float) -> tuple[Tensor, Tensor]:
    """A gain and a shift. The levels that are left go below and above, in their earlier shares."""
    span = (high - low).clamp(min=1.0)
    gain = (wanted / span).clamp(1.0, most_gain)
    return gain, (255 - gain * span) * low / (255 - span).clamp(min=1e-3) - gain * low


def _smoothed(parts: Tensor) -> Tensor:
    return F.avg_pool2d(F.pad(parts, (1, 1, 1, 1), mode="replicate"), 3, 1)
