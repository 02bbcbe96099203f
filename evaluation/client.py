"""The server as a replay sees it: it is sent frames, and its answers are read beside the truth."""

import os
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import httpx

from evaluation.footage import Stage
from evaluation.results import ModelShape
from evaluation.scoring.base import Answer, Scorer
from m2a.errors import ServerError
from m2a.network import certificate_trouble, http_client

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


class Client:
    def __init__(self, url: str) -> None:
        key = os.environ.get("M2A_API_KEY")
        self.url = url if "://" in url else f"http://{url}"
        self._query: dict[str, str] = {}
        self._http = http_client(
            self.url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(None, connect=10),  # a step of a large model on a CPU is slow
        )
        with self._explaining():
            self.model = self.call("GET", "/model")
            ModelShape.model_validate(self.model)

    def call(self, method: str, route: str, query: Mapping[str, Any] = {}, **body: Any) -> Any:
        """The reply's JSON, or a snapshot's file."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        url, params = self.url.rstrip("/") + route, {**self._query, **query}
        with self._explaining():
            while True:
                response = self._http.request(method, url, params=params, **body)
                if "Retry-After" not in response.headers or time.monotonic() > deadline:
                    break
                time.sleep(float(response.headers["Retry-After"]))
            if response.is_error:
                raise ServerError(f"{method} {route} was refused: {response.json()['error']}")
            is_file = response.headers.get("Content-Type") == "application/octet-stream"
            return response.content if is_file else response.json()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (httpx.TransportError, httpx.InvalidURL) as error:
            if trouble := certificate_trouble(error):
                raise ServerError(f"the server at {self.url} {trouble}") from error
            raise ServerError(
                f"no server answers at {self.url}; start one with `make serve` or "
                "`m2a serve`, or pass --url"
            ) from error
        except (ValueError, KeyError, TypeError) as error:
            problem = f"{self.url} doesn't answer like an m2a server; check --url"
            raise ServerError(problem) from error

    @contextmanager
    def stream(self, settings: Mapping[str, Any]) -> Iterator[Self]:
        """A client of a new stream, which is removed afterwards."""
        stream = copy(self)
        stream._query = {"stream": f"replay-{secrets.token_hex(6)}"}
        try:
            stream.call("PATCH", "/settings", json=settings)
            yield stream
        finally:
            with suppress(ServerError):
                stream.call("DELETE", "/streams")

    def try_out(self, settings: Mapping[str, Any]) -> Any:
        """The state of a new stream with these settings, so that a mistake in them shows early."""
        with self.stream(settings) as stream:
            return stream.call("GET", "/state")

    def play(
        self, scorer: Scorer, stages: Sequence[Stage], size: int, crop: bool = False, skip: int = 0
    ) -> Iterator[Batch]:
        """In batches of that size. `skip` counts those that the stream has had already."""
        before = _passes(self.call("GET", "/state"))
        starts = ((stage, start) for stage in stages for start in range(0, len(stage.frames), size))
        for stage, start in islice(starts, skip, None):
            if stage.reset and not start:
                self.call("POST", "/reset")
                before = 0, 0
                if stage.settings.get("review_frames"):  # whose frames are numbered from the reset
                    self.call("DELETE", "/review")
            if stage.settings and not start:
                self.call("PATCH", "/settings", json=stage.settings)
            frames = stage.frames[start : start + size]
            images, truths = [frame.read() for frame in frames], [frame.truth for frame in frames]
            # The files are numbered, so that their names can't tell the server anything.
            files = [("files", (str(number), image)) for number, image in enumerate(images)]
            query, started = (
                {"trial": not stage.adapt, "crop": crop, **scorer.query},
                time.monotonic(),
            )
            reply = self.call("POST", "/predict", query, files=files)
            after = _passes(state := self.call("GET", "/state"))  # which waits for the step
            seconds = time.monotonic() - started
            answers = list(map(scorer.read, truths, reply["predictions"], images))
            passes = after[0] - before[0], after[1] - before[1]
            yield Batch(
                stage, start, answers, reply["served_by"], seconds, passes, state["trouble"]
            )
            before = after


def _passes(state: Mapping[str, Any]) -> tuple[int, int]:
    return state["forward_passes"], state["backward_passes"]
