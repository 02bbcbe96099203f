"""Single pixels that stand out from their neighbours, such as hot ones or a bad link's."""

import torch
import torch.nn.functional as F
from torch import Tensor

SPECK_LEVELS = 48  # of 255, from the median around it
OVER_USUAL = 4  # times the usual such distance, so that even noise has no specks
PATCH = 64  # pixels; speckle covers a frame evenly, so its middle is enough


def speckled_share(frames: Tensor) -> float:
    top, left = (max(side - PATCH, 0) // 2 for side in frames.shape[2:])
    levels = frames[..., top : top + PATCH, left : left + PATCH].float()
    distances = (levels - _median(levels)).abs()
    limit = max(SPECK_LEVELS, OVER_USUAL * distances.median().item())
    return (distances > limit).float().mean().item()


def despeckle(frames: Tensor) -> Tensor:
    # Bytes are much quicker to compare, but not every ONNX runtime can compare them.
    return _median(frames.float() if torch.compiler.is_compiling() else frames).to(torch.uint8)


def _median(levels: Tensor) -> Tensor:
    """Of each 3 × 3 square, by comparisons alone, since ONNX has no median."""
    padded = F.pad(levels, (1, 1, 1, 1), mode="replicate")
    lows, middles, highs = (
        (each[..., :-2], each[..., 1:-1], each[..., 2:])
        for each in _in_order(padded[..., :-2, :], padded[..., 1:-1, :], padded[..., 2:, :])
    )
    return _in_order(_in_order(*lows)[2], _in_order(*middles)[1], _in_order(*highs)[0])[1]


def _in_order(a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = a.minimum(b), a.maximum(b)
    return low.minimum(c), low.maximum(high.minimum(c)), high.maximum(c)
