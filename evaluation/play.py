"""Sending stages to a stream, and reading the answers beside the truth."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from evaluation.benchmarks.base import Frame
from evaluation.client import RemoteStream
from evaluation.protocols import Stage
from m2a.data.samples import VOID, Mask
from m2a.errors import DataError

# What makes a method's name mean the published method.
AS_PUBLISHED = {"guard": False, "budget": 1, "min_batch": 1}


@dataclass(frozen=True)
class Answered:
    stage: Stage
    place: int  # within the stage
    truth: np.ndarray  # a class, or one for each pixel; negative where there is none
    predicted: np.ndarray
    served_by: str


def play(
    stream: RemoteStream, stages: Sequence[Stage], batch_size: int, *, crop: bool = False
) -> Iterator[Answered]:
    classes = len(stream.client.model["labels"])
    for stage in stages:
        if stage.reset:
            stream.call("POST", "/reset")
        if stage.settings:
            stream.call("PATCH", "/settings", json=stage.settings)
        for start in range(0, len(stage.frames), batch_size):
            frames = stage.frames[start : start + batch_size]
            reply = stream.predict([frame.read() for frame in frames], adapt=stage.adapt, crop=crop)
            for offset, prediction in enumerate(reply["predictions"]):
                truth, predicted = _paired(frames[offset], prediction, classes)
                yield Answered(stage, start + offset, truth, predicted, reply["served_by"])


def _paired(
    frame: Frame, prediction: dict[str, Any], classes: int
) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(frame.truth, Mask) != ("mask" in prediction):
        raise DataError("a segmenter is scored on images with masks, and a classifier on classes")
    if not isinstance(frame.truth, Mask):
        return np.array(frame.truth), np.array(prediction["index"])
    truth = frame.truth.read().astype(np.int16)
    truth[truth == VOID] = -1
    if truth.max() >= classes:
        raise DataError(f"{frame.truth.path} holds class {truth.max()}; the model has {classes}")
    mask = Image.open(BytesIO(base64.b64decode(prediction["mask"])))
    # Small frames are enlarged before they are corrupted.
    return truth, np.asarray(mask.resize(truth.shape[::-1], Image.Resampling.NEAREST))
