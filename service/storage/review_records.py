"""What a review's indexes and label files hold: JSON, with a version and a checksum."""

import hashlib
import json
from collections import deque
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from m2a.results import Reading
from m2a.review.sample import ReviewFrame, Sample
from service.errors import StoreError
from service.schemas import FrameDetections, FramePrediction, ReviewAnswers
from service.storage.base import Item

FORMAT, VERSION = "m2a-review", 2
SAMPLE, FRAME = TypeAdapter(Sample), TypeAdapter(ReviewFrame)
DAMAGE = (ValueError, KeyError, TypeError, RecursionError)
UNKNOWN = "unknown"
RECORD_BYTES = 2 << 10  # what a frame takes in two indexes and a label's file

# Each label looks at the last two indexes, several times, and mostly this server wrote them.
_known = deque[tuple[bytes, Sample]](maxlen=4)


def write_index(sample: Sample) -> bytes:
    data = _written("sample", SAMPLE.dump_python(sample, mode="json"))
    _known.append((data, sample))
    return data


def write_label(frame: ReviewFrame) -> bytes:
    return _written("frame", FRAME.dump_python(frame, mode="json"))


def read_index(key: str, data: bytes) -> Sample:
    for content, sample in _known.copy():  # other threads add to it
        if content == data:
            return sample
    sample = SAMPLE.validate_python(_opened(key, data, "sample"))
    # Version 1 didn't number its labels.
    frames = (f if f.revision or f.label is None else replace(f, revision=1) for f in sample.frames)
    _known.append((data, sample := replace(sample, frames=tuple(frames))))
    return sample


def read_label(key: str, data: bytes) -> ReviewFrame:
    return FRAME.validate_python(_opened(key, data, "frame"))


def recovered(id: str, image: Item, answers: bytes) -> ReviewFrame:
    """What its own files tell of a frame whose record is lost. They don't name its model."""
    both = ReviewAnswers.model_validate_json(answers)
    served, frozen = _reading(both.served), _reading(both.frozen)
    return ReviewFrame(
        id=id,
        key=1,
        time=image.modified,
        model=UNKNOWN,
        served_by=UNKNOWN,
        served=served,
        frozen=frozen,
        disputed=served != frozen,
        displaced=True,
        held=True,
        image_format="png" if image.key.endswith("png") else "jpeg",
        bytes=image.size + len(answers) + RECORD_BYTES,
    )


def _reading(answer: FramePrediction | FrameDetections) -> Reading:
    if isinstance(answer, FrameDetections):
        return answer.counts
    return answer.label if answer.tags is None else answer.tags


def _written(part: str, value: Any) -> bytes:
    text = _canonical(value)  # once, since a large index takes long
    head = json.dumps({"format": FORMAT, "version": VERSION, "checksum": _checksum(text)})
    return f'{head[:-1]}, "{part}": {text}}}'.encode()


def _opened(key: str, data: bytes, part: str) -> Any:
    content = json.loads(data)
    if content["format"] == FORMAT and content["version"] > VERSION:
        raise StoreError(f"{key} is in a later format; upgrade m2a to open it")
    has_checksum = content["version"] > 1 or "checksum" in content
    if has_checksum and content["checksum"] != _checksum(_canonical(content[part])):
        raise ValueError("its contents don't match their checksum")
    return content[part]


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
