"""RT-DETR, as its authors and D-FINE's export it, and as Ultralytics does. Frames are stretched."""

import numpy as np

from m2a.models.decoders.arrays import (
    Arrays,
    are_indices,
    are_pixels,
    are_scores,
    corners_of,
    first,
)
from m2a.models.decoders.base import Canvas
from m2a.models.decoders.boxes import BoxDecoder, Boxes
from m2a.models.preprocessing import Preprocessing


class RtDetr(BoxDecoder):
    """`labels`, `scores`, and `boxes` as corners in a frame of the size that it is told."""

    preprocessing = Preprocessing((640, 640), (0, 0, 0), (1, 1, 1), interpolation="bilinear")

    @staticmethod
    def other_inputs(canvas: Canvas) -> dict[str, np.ndarray]:
        return {"orig_target_sizes": np.array([[canvas.width, canvas.height]] * canvas.frames)}

    def fits(self) -> bool:
        return self.sample.keys() >= {"labels", "boxes", "scores"}

    def is_certain(self) -> bool:
        return True

    def boxes(self, outputs: Arrays, canvas: Canvas) -> Boxes:
        return Boxes(outputs["boxes"], outputs["scores"], outputs["labels"])


class UltralyticsRtDetr(BoxDecoder):
    """(boxes, 6), with centre and size in shares, a score and a class.

    Older releases give (queries, 4 + classes), with a score for each class.
    """

    preprocessing = Preprocessing((640, 640), (0, 0, 0), (1, 1, 1), interpolation="linear")

    def fits(self) -> bool:
        rows = first(self.sample)
        if len(rows) < 2 or are_pixels(rows[:, :4]) or (rows[:, 2:4] <= 0).any():
            return False
        return are_scores(rows[:, 4:] if self.count_classes() else rows[:, 4:5])

    def is_certain(self) -> bool:
        return self.metadata.task == "detect"

    def count_classes(self) -> int | None:
        rows = first(self.sample)
        return None if rows.shape[1] == 6 and are_indices(rows[:, 5]) else rows.shape[1] - 4

    def boxes(self, outputs: Arrays, canvas: Canvas) -> Boxes:
        rows = first(outputs)
        corners = canvas.in_pixels(corners_of(rows))
        if self.count_classes():
            return Boxes.of_best_classes(corners, rows[:, 4:])
        return Boxes(corners, rows[:, 4], rows[:, 5])
