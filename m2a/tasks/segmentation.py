"""One class for each pixel. Logits are (frames, classes, height, width), smaller than the frame."""

import base64
import math
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from m2a.data.palette import colourise
from m2a.data.samples import VOID, Mask
from m2a.data.scores import UNLABELLED, Tally
from m2a.errors import DataError
from m2a.images import base64_png
from m2a.tasks.base import Guess, Prediction, Score, Task
from m2a.tasks.framing import Framing, Size


@dataclass(frozen=True)
class Segmentation(Prediction):
    mask: Image.Image  # class indices, at the frame's own size
    shares: dict[str, float]


class SemanticSegmentation(Task):
    name = "segmentation"
    text_outputs = ("mask",)
    reply_bytes_per_pixel = 16
    training_batch_size = 4

    def network(self, architecture: str, arguments: dict[str, Any], classes: int) -> nn.Module:
        from m2a.models.networks import create_segmenter  # timm takes seconds; scoring needs none

        return create_segmenter(architecture, arguments, classes)

    def with_new_head(
        self, classifier: Any, architecture: str, arguments: dict[str, Any], classes: int
    ) -> nn.Module:
        classifier.reset_classifier(0)
        network = self.network(architecture, arguments, classes)
        network.get_submodule("backbone").load_state_dict(classifier.state_dict())
        return network

    def head(self, network: Any) -> nn.Module | None:
        return getattr(network, "head", None)

    def features(self, network: Any, images: Tensor) -> Any:
        return network.features(images)

    def read(self, logits: Tensor, labels: list[str], size: Size, top_k: int) -> Segmentation:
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

    def answer(
        self,
        logits: Tensor,
        labels: list[str],
        framing: Framing,
        top_k: int,
        threshold: float | None,
    ) -> Segmentation:
        """Pixels under the threshold or outside the region are void. Shares are of the region."""
        prediction: Segmentation = super().answer(logits, labels, framing, top_k, threshold)
        if threshold:
            confidence = Image.fromarray(logits.softmax(0).amax(0).numpy())
            enlarged = confidence.resize(framing.seen_size, Image.Resampling.BILINEAR)
            prediction.mask.paste(VOID, mask=Image.fromarray(np.asarray(enlarged) < threshold))
            counts, pixels = prediction.mask.histogram(), math.prod(framing.seen_size)
            shares = {label: count / pixels for label, count in zip(labels, counts, strict=False)}
            prediction = replace(prediction, shares=shares)
        if framing.region is None:
            return prediction
        mask = Image.new("L", framing.size, VOID)
        mask.paste(prediction.mask, framing.origin)
        return replace(prediction, mask=mask)

    def reply(self, prediction: Segmentation) -> dict[str, Any]:
        return super().reply(prediction) | {"mask": base64_png(colourise(prediction.mask))}

    def pair(self, truth: int | Mask, reply: dict[str, Any], classes: int) -> tuple[Any, Any]:
        if not isinstance(truth, Mask):
            raise DataError("a segmenter is scored on images with masks, and this data has none")
        true = truth.read().astype(np.int16)
        true[true == VOID] = UNLABELLED
        if true.max() >= classes:
            raise DataError(f"{truth.path} holds class {true.max()}; the model has {classes}")
        mask = Image.open(BytesIO(base64.b64decode(reply["mask"])))
        # Small frames are enlarged before they are corrupted.
        return true, np.asarray(mask.resize(true.shape[::-1], Image.Resampling.NEAREST))

    def score(self, tally: Tally) -> Score:
        return Score("IoU", "pixels", tally.mean_iou, tally.class_ious, higher_is_better=True)

    def results(self, tally: Tally, labels: list[str], calibration_error: float) -> dict[str, Any]:
        ious = {labels[index]: iou for index, iou in tally.class_ious.items()}
        return {"mean_iou": tally.mean_iou, "class_iou": ious}

    def supervised_loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        enlarged = F.interpolate(logits.contiguous(), targets.shape[1:], mode="bilinear")
        return super().supervised_loss(enlarged, targets)


SEGMENTATION = SemanticSegmentation()
read_mask = SEGMENTATION.read
