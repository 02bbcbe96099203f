"""A server's reply for one frame, beside that frame's truth."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluation.box_truth import NO_BOXES, ONLY_BOXES, TrueBoxes, is_detector
from evaluation.client import RemoteStream
from evaluation.protocols import Stage
from evaluation.tag_truth import is_multi_label
from m2a.data.box_scores import CLASS, CONFIDENCE, CROWD
from m2a.data.boxes import BoxRows
from m2a.data.samples import Mask
from m2a.errors import DataError
from m2a.media import read_image

if TYPE_CHECKING:
    from m2a.tasks.base import Task

Reply = Mapping[str, Any]


@dataclass(frozen=True)
class Answered:
    stage: Stage
    place: int  # within the stage
    truth: np.ndarray  # a class, or one for each pixel; negative where there is none
    predicted: np.ndarray
    confidence: float
    served_by: str

    @property
    def error(self) -> float:
        """In percent: 0 or 100, or the share of its labelled pixels."""
        labelled = self.truth >= 0
        return float(
            100 * ((self.predicted != self.truth) & labelled).sum() / max(labelled.sum(), 1)
        )


@dataclass(frozen=True)
class AnsweredBoxes(Answered):
    """`truth` and `predicted` are rows of boxes, as `BoxTally` takes them."""

    threshold: float

    @property
    def counted(self) -> BoxRows:
        return np.asarray(self.predicted[self.predicted[:, CONFIDENCE] >= self.threshold])

    @property
    def error(self) -> float:
        """In boxes: by how many the count is off."""
        return float(abs(len(self.counted) - (self.truth[:, CROWD] == 0).sum()))


@dataclass(frozen=True)
class AnsweredTags(Answered):
    """`truth` and `predicted` say of each class whether the frame has it."""

    @property
    def error(self) -> float:
        return float(100 * (self.predicted != self.truth).any())


class ClassReader:
    """For a class in each frame, or in each pixel."""

    def __init__(self, stream: RemoteStream) -> None:
        self.query: dict[str, float] = {}
        self._task, self._classes = task_of(stream.client.model), len(stream.client.model["labels"])

    def read(self, stage: Stage, place: int, sent: bytes, reply: Reply, served_by: str) -> Answered:
        if isinstance(truth := stage.frames[place].truth, TrueBoxes):
            raise DataError(ONLY_BOXES)
        assert not isinstance(truth, tuple)  # tags were refused when the data was read
        pair = self._task.scoring.pair(truth, dict(reply), self._classes)
        return Answered(stage, place, *pair, reply["confidence"], served_by)


class TagReader:
    """A frame of one class has that one tag."""

    def __init__(self, stream: RemoteStream) -> None:
        self.query: dict[str, float] = {}
        self._labels = np.array(stream.client.model["labels"])

    def read(self, stage: Stage, place: int, sent: bytes, reply: Reply, served_by: str) -> Answered:
        if isinstance(truth := stage.frames[place].truth, Mask | TrueBoxes):
            raise DataError("a multi-label classifier is scored on tags, not on masks or boxes")
        # By name on both sides, since a reply's tags are names, and two classes may share one.
        names = self._labels[np.array(truth, int)], reply["tags"]
        true, found = (np.isin(self._labels, each) for each in names)
        return AnsweredTags(stage, place, true, found, reply["confidence"], served_by)


class BoxReader:
    """AP needs every candidate, so the stream's threshold is applied here and not by the server."""

    def __init__(self, stream: RemoteStream) -> None:
        self.query: dict[str, float] = {"threshold": 0}
        own = stream.call("GET", "/settings")["threshold"]
        self._threshold = float(stream.client.model["threshold"] if own is None else own)

    def read(self, stage: Stage, place: int, sent: bytes, reply: Reply, served_by: str) -> Answered:
        if not isinstance(truth := stage.frames[place].truth, TrueBoxes):
            raise DataError(NO_BOXES)
        rows = [(*box["box"], box["index"], box["confidence"]) for box in reply["boxes"]]
        true, found = (np.array(each, np.float64).reshape(-1, 6) for each in (truth.rows, rows))
        # Of the image as sent, since small frames are enlarged before they are corrupted.
        found[:, :4] /= read_image(sent, least_side=32).info["size"] * 2
        found = found[np.isin(found[:, CLASS], truth.labelled)]
        confidence = float(found[:, CONFIDENCE].max(initial=0))
        return AnsweredBoxes(stage, place, true, found, confidence, served_by, self._threshold)


def reader_for(stream: RemoteStream) -> ClassReader | TagReader | BoxReader:
    if is_multi_label(stream.client.model):
        return TagReader(stream)
    return BoxReader(stream) if is_detector(stream.client.model) else ClassReader(stream)


def task_of(model: Mapping[str, Any]) -> "Task":
    """The task of a server's model, which knows how to score its replies."""
    from m2a.tasks import TASKS  # it imports torch, which `--help` shouldn't wait for

    return TASKS[model["task"]]
