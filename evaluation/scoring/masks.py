"""One class for each pixel. A frame's error is the share of its labelled pixels."""

import base64
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from evaluation.scoring.base import Answer, Reply, truths_of
from evaluation.scoring.classes import ClassScorer
from m2a.data.masks import VOID, Mask
from m2a.data.palette import colourise
from m2a.data.samples import Sample
from m2a.data.scores import UNLABELLED
from m2a.errors import DataError
from m2a.media import read_image


class MaskScorer(ClassScorer):
    def truths(self, samples: Sequence[Sample]) -> list[Mask]:
        return truths_of(samples, Mask, "a segmenter is scored on masks, and this data has none")

    def read(self, truth: Mask, reply: Reply, sent: bytes) -> Answer:
        true = truth.read().astype(np.int16)
        true[true == VOID] = UNLABELLED
        if true.max() >= (classes := len(self.labels)):
            raise DataError(f"{truth.path} holds class {true.max()}; the model has {classes}")
        mask = Image.open(BytesIO(base64.b64decode(reply["mask"])))
        # Small frames are enlarged before they are corrupted.
        found = np.asarray(mask.resize(true.shape[::-1], Image.Resampling.NEAREST))
        wrong = (found != true)[true != UNLABELLED]
        return Answer(true, found, 100 * wrong.sum() / max(len(wrong), 1))

    def figures(self) -> dict[str, Any]:
        ious = self.by_label(self.tally.class_ious)
        return {"error": self.tally.error, "mean_iou": self.tally.mean_iou, "class_iou": ious}

    def draw(self, sent: bytes, answer: Answer) -> list[Image.Image]:
        frame = read_image(sent).resize(answer.truth.shape[::-1])

        def tinted(classes: np.ndarray) -> Image.Image:
            colours = colourise(Image.fromarray(classes.astype(np.uint8))).convert("RGB")
            blend = Image.blend(frame, colours, 0.6)
            return Image.composite(blend, frame, Image.fromarray(classes >= 0))

        return [frame, tinted(answer.truth), tinted(answer.predicted)]
