"""Ultralytics' v10, v26 or `nms=True`: (boxes, 6), with corners in pixels, a score and a class."""

from m2a.models.decoders.arrays import Arrays, are_indices, are_pixels, are_scores, first
from m2a.models.decoders.base import Canvas
from m2a.models.decoders.boxes import BoxDecoder, Boxes


class EndToEnd(BoxDecoder):
    def fits(self) -> bool:
        rows = first(self.sample)
        has_more = self.metadata.task in ("segment", "pose")  # after the class
        if rows.shape[1] < 6 or (rows.shape[1] > 6 and not has_more):
            return False
        is_box = are_pixels(rows[:, :4]) and are_scores(rows[:, 4]) and are_indices(rows[:, 5])
        return is_box or not rows.any()  # suppression may leave none

    def is_certain(self) -> bool:
        return bool(self.metadata.task)

    def boxes(self, outputs: Arrays, canvas: Canvas) -> Boxes:
        rows = first(outputs)
        return Boxes(rows[:, :4], rows[:, 4], rows[:, 5])
