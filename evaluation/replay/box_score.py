"""A detector's scores in one domain."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evaluation.answers import Answered, AnsweredBoxes
from evaluation.protocols import Stage
from m2a.data.box_scores import BoxTally, load_scorer
from m2a.data.boxes import BoxRows

BLOCKS = 10  # each costs one more scoring of the domain


class BoxScore:
    def __init__(self, labels: Sequence[str], stages: Sequence[Stage]) -> None:
        """`stages` are those of this domain."""
        load_scorer()  # if it's missing, that shows before the first frame
        frames = [frame for stage in stages for frame in stage.frames]
        self._labels, self._frames, self._images = labels, len(frames), len(set(map(id, frames)))
        self._tally = BoxTally(len(labels))
        self._scores: dict[str, Any] = {}
        self.frame_errors = bytearray()  # in boxes

    def add(self, answered: Answered) -> None:
        assert isinstance(answered, AnsweredBoxes)
        self._tally.add(answered.truth, answered.predicted, answered.threshold)
        self.frame_errors.append(min(round(answered.error), 255))
        if len(self.frame_errors) == self._frames:
            # A finished domain's boxes would only swell the memory and the bookmark.
            self._scores, self._tally = self._score(answered.threshold), BoxTally(len(self._labels))

    def scores(self, model: Mapping[str, Any]) -> dict[str, Any]:
        return self._scores

    def _score(self, threshold: float) -> dict[str, Any]:
        tally, labels = self._tally, self._labels
        boxes, class_aps = tally.true, tally.class_aps
        return {
            "ap": tally.ap,
            "ap50": tally.ap50,
            "count_error": tally.count_error,
            "threshold": threshold,
            "samples": self._frames,
            "class_ap": {labels[index]: ap for index, ap in class_aps.items()},
            "class_boxes": {labels[index]: int(boxes[index]) for index in class_aps},
            "class_count_error": {labels[i]: e for i, e in tally.class_count_errors.items()},
            "ap_without_block": self._jackknife(),
        }

    def _jackknife(self) -> list[float]:
        """AP is no mean over frames, so its interval comes from leaving out a block at a time.

        A block is a stretch of the images, with every pass that a protocol makes over them.
        """
        count = min(BLOCKS, self._images)
        blocks = np.arange(self._frames) % self._images * count // self._images
        return [self._tally.only(np.flatnonzero(blocks != n).tolist()).ap for n in range(count)]

    def to_json(self) -> list[Any]:
        frames = [[_packed(true), _packed(found), at] for true, found, at in self._tally.frames]
        return [frames, self._scores, self.frame_errors.hex()]

    def restore(self, frames: list[list[Any]], scores: dict[str, Any], errors: str) -> None:
        for true, found, threshold in frames:
            self._tally.add(_unpacked(true), _unpacked(found), threshold)
        self._scores, self.frame_errors = scores, bytearray.fromhex(errors)


def _packed(rows: BoxRows) -> str:
    return base64.b64encode(rows.astype("<f8").tobytes()).decode()


def _unpacked(text: str) -> BoxRows:
    return np.frombuffer(base64.b64decode(text), "<f8")
