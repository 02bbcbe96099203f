"""Ultralytics' v8 to v26, unsuppressed: (4 + classes, boxes), with centre and size in pixels."""

from m2a.models.decoders.arrays import Arrays, are_pixels, are_scores, corners_of, first
from m2a.models.decoders.base import Canvas
from m2a.models.decoders.boxes import LEAST_SCORE, BoxDecoder, Boxes


class YoloV8(BoxDecoder):
    most_overlap = 0.7

    def fits(self) -> bool:
        rows = first(self.sample)
        return are_pixels(rows[:4]) and are_scores(rows[4:][: self.count_classes()])

    def is_certain(self) -> bool:
        rows, boxes = first(self.sample).shape
        return rows < boxes or bool(self.metadata.task)

    def count_classes(self) -> int:
        return self.classes_among(len(first(self.sample)) - 4)

    def boxes(self, outputs: Arrays, canvas: Canvas) -> Boxes:
        rows = first(outputs)[: 4 + self.classes]
        found = rows[:, rows[4:].max(0) >= LEAST_SCORE].T
        return Boxes.of_best_classes(corners_of(found), found[:, 4:])
