"""Choosing what is learned from, and holding the weights near the source."""

from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from m2a.guard.state import THUMBNAIL, Guard
from m2a.monitor import confidence
from m2a.settings import Settings

FLAT_LEVELS = 0.5  # grey levels of 255
LEAST_STRUCTURE = 0.2  # correlation of neighbouring thumbnail cells; noise has none
LEARNED_SHARE = 3 / 4  # what it saves pays for the frozen model's pass
PULL_PER_FRAME = 0.005 / 16
STRIDE_PER_FRAME = 1e-3 / 16  # root mean square of an update
LONGEST_STRIDE = 1e-3
PRIOR_FRAMES = 32


def sift(guard: Guard, frames: Tensor) -> tuple[Guard, list[int]]:
    """The frames that show something new: not blank, not mere noise, and not the last one again."""
    thumbnails = F.adaptive_avg_pool2d(frames.float().mean(1), THUMBNAIL)
    last, blank_in_a_row, kept = guard.last_thumbnail, guard.blank_in_a_row, []
    for place, thumbnail in enumerate(thumbnails):
        if _is_blank(thumbnail) or (thumbnail - last).abs().max() < FLAT_LEVELS:
            blank_in_a_row += 1
        else:
            last, blank_in_a_row = thumbnail.clone(), 0
            kept.append(place)
    return replace(guard, last_thumbnail=last, blank_in_a_row=blank_in_a_row), kept


def _is_blank(thumbnail: Tensor) -> bool:
    # By the tenth-largest departure, so that a clock in the corner doesn't make a night a scene.
    if (thumbnail - thumbnail.median()).abs().flatten().topk(10).values[-1] < FLAT_LEVELS:
        return True
    cells = thumbnail - thumbnail.mean()
    neighbours = (cells[1:] * cells[:-1]).mean() + (cells[:, 1:] * cells[:, :-1]).mean()
    return bool(neighbours / 2 < LEAST_STRUCTURE * cells.square().mean())


def surest_of_each_class(logits: Tensor, count: int) -> list[int]:
    """Frames in the mix of classes that was answered, leaving out each class's least sure."""
    sureness = confidence(logits)
    classes = logits.argmax(1).reshape(len(logits), -1).mode(1).values
    alike = classes[:, None] == classes
    rank = ((alike & (sureness > sureness[:, None])).sum(1) + 0.5) / alike.sum(1)
    return sorted((rank - sureness / 100).argsort()[:count].tolist())


def prior_frames(settings: Settings) -> int:
    """A few frames' BatchNorm statistics can be worse than the source's, so the two are blended."""
    return PRIOR_FRAMES if settings.guards_with("blend") else 0


def shortened(before: Tensor, after: Tensor, frames: int) -> Tensor:
    """An update that goes no further than the guard can watch."""
    limit = min(STRIDE_PER_FRAME * frames, LONGEST_STRIDE)
    stride = (after - before).square().mean().sqrt()
    return before.lerp(after, (limit / stride).clamp(max=1))


def pulled(weights: Tensor, source: Tensor, frames: int) -> Tensor:
    return weights.lerp(source, 1 - (1 - PULL_PER_FRAME) ** frames)
