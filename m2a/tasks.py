"""What differs between classification and segmentation: the network, and reading its logits.

Everything else sees logits of shape (frames, classes, …) and averages over what follows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from m2a.models.networks import create_network, create_segmenter

Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class Guess:
    label: str
    index: int
    confidence: float


@dataclass(frozen=True)
class Prediction(Guess):
    """A frame's class. For a segmenter, the class that covers the most of it."""

    top: list[Guess]


@dataclass(frozen=True)
class Segmentation(Prediction):
    mask: Image.Image  # class indices, at the frame's own size
    shares: dict[str, float]


def read_class(logits: Tensor, labels: list[str], size: Size, top_k: int) -> Prediction:
    confidences, indices = logits.softmax(0).topk(min(top_k, len(labels)))
    ranked = zip(indices.tolist(), confidences.tolist(), strict=True)
    top = [Guess(labels[index], index, confidence) for index, confidence in ranked]
    return Prediction(**vars(top[0]), top=top)


def read_mask(logits: Tensor, labels: list[str], size: Size, top_k: int) -> Segmentation:
    # One class at a time, so that memory follows the frame's size and not the classes' number.
    best = torch.full(size[::-1], -torch.inf)
    mask = torch.zeros(size[::-1], dtype=torch.uint8)
    for index, plane in enumerate(logits):
        enlarged = F.interpolate(plane[None, None], size[::-1], mode="bilinear")[0, 0]
        mask.masked_fill_(enlarged > best, index)
        torch.maximum(best, enlarged, out=best)
    shares = mask.flatten().bincount(minlength=len(labels)) / mask.numel()
    confidence, winner = logits.softmax(0).flatten(1).max(0)
    pixels = winner.bincount(minlength=len(labels)).clamp(min=1)
    confidences = winner.bincount(confidence, minlength=len(labels)) / pixels
    largest = shares.topk(min(top_k, len(labels))).indices.tolist()
    top = [Guess(labels[index], index, confidences[index].item()) for index in largest]
    return Segmentation(
        **vars(top[0]),
        top=top,
        mask=Image.fromarray(mask.numpy()),
        shares=dict(zip(labels, shares.tolist(), strict=True)),
    )


@dataclass(frozen=True)
class Task:
    name: str
    network: Callable[[str, dict[str, Any], int], nn.Module]
    read: Callable[[Tensor, list[str], Size, int], Prediction]


TASKS = {
    "classification": Task("classification", create_network, read_class),
    "segmentation": Task("segmentation", create_segmenter, read_mask),
}
