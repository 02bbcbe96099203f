"""One class for each pixel. Logits are (frames, classes, height, width), smaller than the frame."""

from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from m2a.data.masks import VOID
from m2a.data.palette import colourise
from m2a.data.scores import Tally
from m2a.media import base64_png
from m2a.media.framing import Framing, Size
from m2a.results import Guess, Reporting, Segmentation
from m2a.tasks.base import Score, Scoring, Task


class MaskScoring(Scoring):
    training_batch_size = 4

    def score(self, tally: Tally) -> Score:
        return Score("IoU", "pixels", tally.mean_iou, tally.class_ious, higher_is_better=True)

    def supervised_loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        enlarged = F.interpolate(logits.contiguous(), targets.shape[1:], mode="bilinear")
        return super().supervised_loss(enlarged, targets)


class SemanticSegmentation(Task):
    name = "segmentation"
    gives = "mask"
    defaults: ClassVar = {"budget": 0.0}  # learning costs seven answers, and has gained nothing
    reply_bytes_per_pixel = 16
    Scoring = MaskScoring

    def read(
        self, logits: Tensor, labels: list[str], framing: Framing, reporting: Reporting, top_k: int
    ) -> Segmentation:
        """Pixels under the threshold or outside the region are void. Shares are of the region."""
        mask, threshold = _best_classes(logits, framing.seen_size), reporting.threshold
        confidence, winner = logits.softmax(0).max(0)
        pixels = winner.flatten().bincount(minlength=len(labels)).clamp(min=1)
        by_class = winner.flatten().bincount(confidence.flatten(), minlength=len(labels)) / pixels
        largest = _shares(mask, len(labels)).topk(min(top_k, len(labels))).indices.tolist()
        top = [Guess(labels[index], index, by_class[index].item()) for index in largest]
        if threshold:
            sure = Image.fromarray(confidence.numpy()).resize(mask.size, Image.Resampling.BILINEAR)
            mask.paste(VOID, mask=Image.fromarray(np.asarray(sure) < threshold))
        shares = dict(zip(labels, _shares(mask, len(labels)).tolist(), strict=True))
        if framing.region:
            seen, mask = mask, Image.new("L", framing.size, VOID)
            mask.paste(seen, framing.origin)
        uncertain = None if threshold is None else top[0].confidence < threshold
        return Segmentation(**vars(top[0]), top=top, uncertain=uncertain, mask=mask, shares=shares)

    def reply(self, prediction: Segmentation) -> dict[str, Any]:
        return super().reply(prediction) | {"mask": base64_png(colourise(prediction.mask))}


def _best_classes(logits: Tensor, size: Size) -> Image.Image:
    """One class at a time, so that memory follows the frame's size and not the classes' number."""
    best, mask = torch.full(size[::-1], -torch.inf), torch.zeros(size[::-1], dtype=torch.uint8)
    for index, plane in enumerate(logits):
        enlarged = F.interpolate(plane[None, None], size[::-1], mode="bilinear")[0, 0]
        mask.masked_fill_(enlarged > best, index)
        torch.maximum(best, enlarged, out=best)
    return Image.fromarray(mask.numpy())


def _shares(mask: Image.Image, classes: int) -> Tensor:
    counts = [*mask.histogram(), *[0] * classes][:classes]
    return torch.tensor(counts, dtype=torch.float64) / (mask.width * mask.height)
