"""The server as a replay sees it: it is sent frames, and its answers are read beside the truth."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from evaluation.footage import Stage
from evaluation.results import ModelShape
from evaluation.scoring.base import Answer, Scorer
from m2a.client import Client, RemoteStream
from m2a.errors import ServerError

PATIENCE_SECONDS = 600  # for a server that is loading its model, or full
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
    trouble: bool = False  # by the stream's status


class Server(Client):
    def __init__(self, url: str) -> None:
        # A step of a large model on a CPU is slow. A replay whose server is gone can be resumed.
        super().__init__(url, patience=PATIENCE_SECONDS, reconnects=False, timeout=None)
        self.model = self.call("GET", "/model")
        try:
            ModelShape.model_validate(self.model)
        except ValueError:
            raise self.stranger() from None

    @contextmanager
    def new_stream(self, settings: Mapping[str, Any]) -> Iterator[RemoteStream]:
        """It is removed afterwards."""
        stream = self.stream(f"replay-{secrets.token_hex(6)}")
        try:
            stream.call("PATCH", "/settings", json=settings)
            yield stream
        finally:
            with suppress(ServerError):
                stream.delete()

    def try_out(self, settings: Mapping[str, Any]) -> Any:
        """The state of a new stream with these settings, so that a mistake in them shows early."""
        with self.new_stream(settings) as stream:
            return stream.state()


def play(
    stream: RemoteStream,
    scorer: Scorer,
    stages: Sequence[Stage],
    size: int,
    crop: bool = False,
    skip: int = 0,
) -> Iterator[Batch]:
    """In batches of that size. `skip` counts those that the stream has had already."""
    before = _passes(stream.state())
    starts = ((stage, start) for stage in stages for start in range(0, len(stage.frames), size))
    for stage, start in islice(starts, skip, None):
        if stage.reset and not start:
            stream.reset()
            before = 0, 0
            if stage.settings.get("review_frames"):  # whose frames are numbered from the reset
                stream.call("DELETE", "/review")
        if stage.settings and not start:
            stream.call("PATCH", "/settings", json=stage.settings)
        frames = stage.frames[start : start + size]
        images, truths = [frame.read() for frame in frames], [frame.truth for frame in frames]
        # The files are numbered, so that their names can't tell the server anything.
        files = [(str(number), image) for number, image in enumerate(images)]
        query, started = {"trial": not stage.adapt, "crop": crop, **scorer.query}, time.monotonic()
        reply = stream.send(files, query=query)
        after = _passes(state := stream.state())  # which waits for the step
        seconds = time.monotonic() - started
        answers = list(map(scorer.read, truths, reply["predictions"], images))
        passes = after[0] - before[0], after[1] - before[1]
        yield Batch(stage, start, answers, reply["served_by"], seconds, passes, state["trouble"])
        before = after


def _passes(state: Mapping[str, Any]) -> tuple[int, int]:
    return state["forward_passes"], state["backward_passes"]
