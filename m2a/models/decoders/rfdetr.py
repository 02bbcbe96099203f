"""RF-DETR: `dets` as centre and size in shares, and `labels` as each class's log-odds."""

import json
from dataclasses import replace

import numpy as np
import torch

from m2a.models.decoders.arrays import Arrays, corners_of
from m2a.models.decoders.base import Canvas
from m2a.models.decoders.boxes import LEAST_SCORE, BoxDecoder, Boxes
from m2a.models.preprocessing import IMAGENET


class RfDetr(BoxDecoder):
    preprocessing = replace(IMAGENET, size=(576, 576), interpolation="linear")

    def fits(self) -> bool:
        boxes, log_odds = (self.sample.get(name, np.empty(0)) for name in ("dets", "labels"))
        return log_odds.ndim == 2 and boxes.shape == (len(log_odds), 4)

    def is_certain(self) -> bool:
        return True

    def count_classes(self) -> int:
        return int(self.sample["labels"].shape[1])

    def names(self) -> dict[int, str]:
        stated = json.loads(self.metadata.values.get("rfdetr_inference", "{}"))
        names = {int(index): name for index, name in stated.get("class_id_to_name", {}).items()}
        return names or super().names()

    def boxes(self, outputs: Arrays, canvas: Canvas) -> Boxes:
        """Each class has a score of its own, so one query may give several boxes."""
        scores = torch.from_numpy(outputs["labels"]).sigmoid().numpy()
        queries, classes = np.nonzero(scores >= LEAST_SCORE)
        corners = canvas.in_pixels(corners_of(outputs["dets"]))
        return Boxes(corners[queries], scores[queries, classes], classes)
