"""YOLOv5: (boxes, 5 + classes), with centre and size in pixels, and then objectness."""

from m2a.models.decoders.arrays import Arrays, are_pixels, are_scores, corners_of, first
from m2a.models.decoders.base import Canvas
from m2a.models.decoders.boxes import LEAST_SCORE, BoxDecoder, Boxes


class YoloV5(BoxDecoder):
    most_overlap = 0.45

    def fits(self) -> bool:
        rows = first(self.sample)
        scores, sizes = rows[:, 4:][:, : 1 + self.count_classes()], rows[:, 2:4]
        has_sizes = are_pixels(rows[:, :4]) and (sizes >= 0).all()
        return bool(has_sizes and are_scores(scores) and scores[:, 1:].any())

    def is_certain(self) -> bool:
        return bool(self.metadata.stride)

    def count_classes(self) -> int:
        return self.classes_among(first(self.sample).shape[1] - 5)

    def boxes(self, outputs: Arrays, canvas: Canvas) -> Boxes:
        rows = first(outputs)
        found = rows[rows[:, 4] >= LEAST_SCORE, : 5 + self.classes]
        return Boxes.of_best_classes(corners_of(found), found[:, 5:], found[:, 4])
