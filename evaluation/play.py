"""Sending stages to a stream, and reading the answers beside the truth."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluation.client import RemoteStream
from evaluation.protocols import Stage

if TYPE_CHECKING:
    from m2a.tasks import Task

# What makes a method's name mean the published method.
AS_PUBLISHED = {"guard": False, "budget": 1, "min_batch": 1}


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
class AnsweredBatch:
    frames: list[Answered]
    seconds: float  # from sending it until it was learned from
    passes: tuple[int, int]  # forward and backward, after the answer


def play(
    stream: RemoteStream,
    stages: Sequence[Stage],
    batch_size: int,
    *,
    crop: bool = False,
    skip: int = 0,
) -> Iterator[AnsweredBatch]:
    """`skip` counts the batches that the stream has had already."""
    classes, before = len(stream.client.model["labels"]), _passes(stream)
    task = task_of(stream.client.model)
    starts = ((s, start) for s in stages for start in range(0, len(s.frames), batch_size))
    for stage, start in islice(starts, skip, None):
        if stage.reset and not start:
            stream.call("POST", "/reset")
            before = 0, 0
        if stage.settings and not start:
            stream.call("PATCH", "/settings", json=stage.settings)
        frames = stage.frames[start : start + batch_size]
        images, started = [frame.read() for frame in frames], time.monotonic()
        reply = stream.predict(images, adapt=stage.adapt, crop=crop)
        after = _passes(stream)  # which waits for the step
        seconds, passes = time.monotonic() - started, (after[0] - before[0], after[1] - before[1])
        answered = [
            Answered(
                stage,
                start + n,
                *task.pair(frames[n].truth, p, classes),
                p["confidence"],
                reply["served_by"],
            )
            for n, p in enumerate(reply["predictions"])
        ]
        yield AnsweredBatch(answered, seconds, passes)
        before = after


def _passes(stream: RemoteStream) -> tuple[int, int]:
    state = stream.call("GET", "/state")
    return state["forward_passes"], state["backward_passes"]


def task_of(model: Mapping[str, Any]) -> "Task":
    """The task of a server's model, which knows how to score its replies."""
    from m2a.tasks import TASKS  # it imports torch, which `--help` shouldn't wait for

    return TASKS[model["task"]]
