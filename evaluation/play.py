"""Sending a protocol's frames to a stream, and reading the answers beside the truth."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from evaluation.client import RemoteStream
from evaluation.protocols import Stage
from evaluation.scoring.base import Answer, Scorer

# What makes a method's name mean the published method.
AS_PUBLISHED = {"guard": False, "budget": 1, "min_batch": 1}


@dataclass(frozen=True)
class Batch:
    stage: Stage
    start: int  # within the stage
    answers: list[Answer]
    served_by: str
    seconds: float  # from sending it until it was learned from
    passes: tuple[int, int]  # forward and backward, after the answer


def play(
    stream: RemoteStream,
    scorer: Scorer,
    stages: Sequence[Stage],
    batch_size: int,
    crop: bool = False,
    skip: int = 0,
) -> Iterator[Batch]:
    """`skip` counts the batches that the stream has had already."""
    before = _passes(stream)
    starts = ((s, start) for s in stages for start in range(0, len(s.frames), batch_size))
    for stage, start in islice(starts, skip, None):
        if stage.reset and not start:
            stream.call("POST", "/reset")
            before = 0, 0
        if stage.settings and not start:
            stream.call("PATCH", "/settings", json=stage.settings)
        frames = stage.frames[start : start + batch_size]
        images, started = [frame.read() for frame in frames], time.monotonic()
        reply = stream.predict(images, adapt=stage.adapt, crop=crop, **scorer.query)
        after = _passes(stream)  # which waits for the step
        seconds, passes = time.monotonic() - started, (after[0] - before[0], after[1] - before[1])
        answers = map(scorer.read, (frame.truth for frame in frames), reply["predictions"], images)
        yield Batch(stage, start, list(answers), reply["served_by"], seconds, passes)
        before = after


def _passes(stream: RemoteStream) -> tuple[int, int]:
    state = stream.call("GET", "/state")
    return state["forward_passes"], state["backward_passes"]
