"""Labelled boxes in the terms of the detector that is scored on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from m2a.data.boxes import Boxes
from m2a.data.files import note_once
from m2a.data.labels import label_key, match_classes

NO_BOXES = "a detector is scored on boxes, and this data has none; give COCO, YOLO or Pascal VOC"
ONLY_BOXES = "this data has boxes, which only a detector is scored on, by `m2a replay folder`"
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


def is_detector(model: Mapping[str, Any]) -> bool:
    return model.get("task") == "detection"


def match_boxes(frames: Sequence[Boxes], labels: Sequence[str]) -> list[TrueBoxes]:
    """By name, since data sets and models number the same classes differently."""
    known = set(map(label_key, labels))
    pascal = {coco: voc for voc, coco in COCO_NAMES.items() if voc not in known}
    # After a comma comes a synonym, and the name before it still matches as one.
    spelled = [f"{x}, {pascal[label_key(x)]}" if label_key(x) in pascal else x for x in labels]
    names = frames[0].classes
    indices = match_classes((box.label for frame in frames for box in frame.boxes), names, spelled)
    labelled = tuple(sorted(set(indices.values())))
    if all(name.isdecimal() for name in names):  # such a list ends at the highest class in use
        labelled = tuple(range(len(labels)))
        if not set(names) & set(labels):
            note_once(f"The data names no classes, so its 0 is taken for {labels[0]!r}, and so on.")
    return [TrueBoxes(tuple(map(tuple, f.rows(indices).tolist())), labelled) for f in frames]
