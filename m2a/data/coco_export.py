"""A detector's frames with its own boxes, in the layout of COCO that CVAT imports."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from unicodedata import normalize

from m2a.data.coco import MODEL_LABELLED
from m2a.data.review_export import MARK, Member

IMAGES, ANNOTATIONS = "images/default", "annotations/instances_default.json"
LONGEST_REMARK = 100  # bytes, so that a file system takes the name


class ServedBox(NamedTuple):
    label: str
    corners: Sequence[float]  # left, top, right and bottom, in pixels
    confidence: float


@dataclass(frozen=True)
class BoxedImage:
    name: str
    content: bytes
    size: tuple[int, int]
    boxes: Sequence[ServedBox]
    counts: Mapping[str, int] | None  # an operator's
    model: str  # the fingerprint of the one that found the boxes


def as_coco(classes: Sequence[str], images: Iterable[BoxedImage]) -> Iterator[Member]:
    """Classes that only the images name, as an earlier model's may, follow those given."""
    ids = {name: id for id, name in enumerate(dict.fromkeys(classes), 1)}
    listed, annotations = [], list[dict[str, Any]]()
    for id, image in enumerate(images, 1):
        name, (width, height) = _file_name(image), image.size
        yield f"{IMAGES}/{name}", image.content
        entry = {"id": id, "file_name": name, "width": width, "height": height}
        listed.append(entry | {"model": image.model, "operator_counts": image.counts})
        for label in (*(box.label for box in image.boxes), *(image.counts or ())):
            ids.setdefault(label, len(ids) + 1)
        for box in image.boxes:
            place = {"id": len(annotations) + 1, "image_id": id, "category_id": ids[box.label]}
            annotations.append(place | _shape(box))
    content = {
        "info": {"description": MODEL_LABELLED},
        "licenses": [],
        "categories": [{"id": id, "name": name, "supercategory": ""} for name, id in ids.items()],
        "images": listed,
        "annotations": annotations,
    }
    yield ANNOTATIONS, json.dumps(content)
    yield MARK


def _file_name(image: BoxedImage) -> str:
    """With a count that the boxes don't match, since labelling tools show no field but the name."""
    if image.counts is None or Counter(image.counts) == Counter(b.label for b in image.boxes):
        return image.name
    counts = "-".join(f"{count}-{name}" for name, count in image.counts.items()) or "nothing"
    remark = re.sub(r"[^\w-]", "_", normalize("NFC", counts)).encode()[:LONGEST_REMARK]
    path = PurePosixPath(image.name)
    return f"{path.stem}-counted-{remark.decode(errors='ignore')}{path.suffix}"


def _shape(box: ServedBox) -> dict[str, Any]:
    left, top, right, bottom = box.corners
    bbox = [round(value, 2) for value in (left, top, right - left, bottom - top)]
    area, score = round(bbox[2] * bbox[3], 2), round(box.confidence, 4)
    return {"bbox": bbox, "area": area, "iscrowd": 0, "segmentation": [], "score": score}
