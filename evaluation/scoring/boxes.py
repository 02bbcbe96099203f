"""A detector's boxes. A frame's error is by how many its count is off."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from evaluation.scoring.base import Answer, Reply, Scorer, truths_of
from m2a.data.box_scores import CLASS, CONFIDENCE, CROWD, BoxTally, load_scorer
from m2a.data.boxes import Boxes, BoxRows
from m2a.data.files import note_once
from m2a.data.labels import label_key, match_classes
from m2a.data.palette import PALETTE
from m2a.data.samples import Sample
from m2a.media import read_image

BLOCKS = 10  # each costs one more scoring of the domain
PANEL_SIDE = 640  # at which the boxes' labels can be read
TITLE_BAND = 32  # keeps a title clear of the labels
# Pascal VOC's classes that detectors trained on COCO know by other names.
COCO_NAMES = {
    "aeroplane": "airplane", "diningtable": "dining table", "motorbike": "motorcycle",
    "pottedplant": "potted plant", "sofa": "couch", "tvmonitor": "tv",
}  # fmt: skip


@dataclass(frozen=True)
class TrueBoxes:
    rows: tuple[tuple[float, ...], ...]  # as `BoxTally` takes them
    # A set of cars says nothing about people, so a person that is found there is no error.
    labelled: tuple[int, ...]  # the model's classes that the data set has too


@dataclass
class BoxScorer(Scorer):
    # AP needs every box, so the thresholds are applied here.
    query: ClassVar[Mapping[str, float]] = {"threshold": 0}
    applies = ("class_thresholds",)

    def __post_init__(self) -> None:
        load_scorer()  # if it's missing, that shows before the first frame
        self._tally = BoxTally(len(self.labels))
        self._figures: dict[str, Any] = {}

    def truths(self, samples: Sequence[Sample]) -> list[TrueBoxes]:
        """By name, since data sets and models number the same classes differently."""
        refusal = "a detector is scored on boxes, and this data has none; give COCO, YOLO or VOC"
        frames, labels = truths_of(samples, Boxes, refusal), self.labels
        known = set(map(label_key, labels))
        pascal = {coco: voc for voc, coco in COCO_NAMES.items() if voc not in known}
        # After a comma comes a synonym, and the name before it still matches as one.
        spelled = [f"{x}, {pascal[k]}" if (k := label_key(x)) in pascal else x for x in labels]
        used, names = (box.label for frame in frames for box in frame.boxes), frames[0].classes
        indices = match_classes(used, names, spelled)
        labelled = tuple(sorted(set(indices.values())))
        if all(name.isdecimal() for name in names):  # such a list ends at the highest class in use
            labelled = tuple(range(len(labels)))
            if not set(names) & set(labels):
                note_once(f"The data names no classes, so its 0 is {labels[0]!r}, and so on.")
        return [TrueBoxes(tuple(map(tuple, f.rows(indices).tolist())), labelled) for f in frames]

    def read(self, truth: TrueBoxes, reply: Reply, sent: bytes) -> Answer:
        rows = [(*box["box"], box["index"], box["confidence"]) for box in reply["boxes"]]
        true, found = (np.array(each, np.float64).reshape(-1, 6) for each in (truth.rows, rows))
        # Of the image as sent, since small frames are enlarged before they are corrupted.
        found[:, :4] /= read_image(sent, least_side=32).info["size"] * 2
        found = found[np.isin(found[:, CLASS], truth.labelled)]
        if reported := self.settings.get("classes"):
            true = true[[self._name(row) in reported for row in true]]
        error = abs(len(self._counted(found)) - (true[:, CROWD] == 0).sum())
        return Answer(true, found, float(error))

    def add(self, answer: Answer) -> None:
        self._tally.add(answer.truth, answer.predicted, self._thresholds(answer.predicted))
        if len(self._tally.frames) == len(self.frames):
            # A finished domain's boxes would only swell the memory and the bookmark.
            self._figures, self._tally = self._score(), self._tally.only([])

    def figures(self) -> dict[str, Any]:
        return self._figures

    def to_json(self) -> list[Any]:
        frames = [[_packed(true), _packed(found)] for true, found, _ in self._tally.frames]
        return [frames, self._figures]

    def restore(self, stored: list[Any]) -> None:
        frames, self._figures = stored
        for true, found in (map(_unpacked, frame[:2]) for frame in frames):
            self._tally.add(true, found, self._thresholds(found))

    def draw(self, sent: bytes, answer: Answer) -> list[Image.Image]:
        frame = ImageOps.contain(read_image(sent), (PANEL_SIDE, PANEL_SIDE))
        true, found = answer.truth, self._counted(answer.predicted)[::-1]  # the surest is on top
        true_names = [self._name(row) + " (crowd)" * bool(row[CROWD]) for row in true]
        found_names = [f"{self._name(row)} {row[CONFIDENCE]:.2f}" for row in found]
        bare = _boxed(frame, true[:0], [])
        return [bare, _boxed(frame, true, true_names), _boxed(frame, found, found_names)]

    def _thresholds(self, found: BoxRows) -> np.ndarray:
        """From which each box counts."""
        own, usual = self.settings.get("class_thresholds", {}), self.settings["threshold"]
        return np.array([own.get(self._name(row), usual) for row in found])

    def _counted(self, found: BoxRows) -> BoxRows:
        return np.asarray(found[found[:, CONFIDENCE] >= self._thresholds(found)])

    def _name(self, row: np.ndarray) -> str:
        return self.labels[int(row[CLASS])]

    def _score(self) -> dict[str, Any]:
        tally, by_label = self._tally, self.by_label
        boxes, class_aps = tally.true.tolist(), tally.class_aps
        return {
            "ap": tally.ap,
            "ap50": tally.ap50,
            "count_error": tally.count_error,
            "threshold": float(self.settings["threshold"]),
            "class_ap": by_label(class_aps),
            "class_boxes": by_label({index: boxes[index] for index in class_aps}),
            "class_count_error": by_label(tally.class_count_errors),
            "ap_without_block": self._jackknife(),
        }

    def _jackknife(self) -> list[float]:
        """AP is no mean over frames, so its interval comes from leaving out a block at a time.

        A block is a stretch of the images, with every pass that a protocol makes over them.
        """
        images = len(set(map(id, self.frames)))
        count = min(BLOCKS, images)
        blocks = np.arange(len(self.frames)) % images * count // images
        return [self._tally.only(np.flatnonzero(blocks != n).tolist()).ap for n in range(count)]


def _packed(rows: BoxRows) -> str:
    return base64.b64encode(rows.astype("<f8").tobytes()).decode()


def _unpacked(text: str) -> BoxRows:
    return np.frombuffer(base64.b64decode(text), "<f8").reshape(-1, 6)


def _boxed(frame: Image.Image, rows: BoxRows, names: Sequence[str]) -> Image.Image:
    panel, font = frame.copy(), ImageFont.load_default(12)
    draw = ImageDraw.Draw(panel)
    for row, name in zip(rows, names, strict=True):
        left, top, right, bottom = row[:4] * (panel.size * 2)
        start = 3 * (int(row[CLASS]) % 256)
        colour = tuple(PALETTE[start : start + 3])
        draw.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=2)
        length = font.getlength(name) + 4
        x, y = max(min(left, panel.width - length), 0), max(top - 14, 0)
        draw.rectangle((x, y, x + length, y + 14), colour)
        is_light = np.dot(colour, (0.3, 0.6, 0.1)) > 128
        draw.text((x + 2, y), name, "black" if is_light else "white", font)
    return ImageOps.expand(panel, (0, TITLE_BAND, 0, 0))
