"""Ultralytics' v10, v26 or `nms=True`: (boxes, 6), with corners in pixels, a score and a class."""

from m2a.models.decoders.base import Canvas
from m2a.models.decoders.boxes import (
    Arrays,
    BoxDecoder,
    Boxes,
    are_indices,
    are_pixels,
    are_scores,
    first,
)


class EndToEnd(BoxDecoder):
    def fits(self) -> bool:
        rows = first(self.sample)
        if rows.shape[1:] != (6 + self.extras,):
            return False
        has_corners = are_pixels(rows[:, :4]) or not rows.any()  # suppression may leave none
        return has_corners and are_scores(rows[:, 4]) and are_indices(rows[:, 5])

    def is_certain(self) -> bool:
        return bool(self.metadata.task)

    def boxes(self, outputs: Arrays, canvas: Canvas) -> Boxes:
        rows = first(outputs)
        return Boxes(rows[:, :4], rows[:, 4], rows[:, 5])
