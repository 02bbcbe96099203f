"""Jobs on their way to the worker, which wait for each other so that they can share a pass.

A pass of one small frame costs twice what each frame of a large one does. Jobs wait for the event
loop to finish its round, and a little longer while many cameras' frames are being decoded.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from service.runtime.scheduler import Job

ENOUGH_JOBS = 8  # more would save little
WAIT_SECONDS, MOST_WAITS = 0.0015, 32  # for each stream that is being decoded, past that many


class Gathering:
    def __init__(self, hand_over: Callable[[list[Job]], None]) -> None:
        self._hand_over, self._jobs = hand_over, list[Job]()
        self._decoding = Counter[str]()
        self._due: asyncio.Handle | None = None

    @contextmanager
    def decoding(self, stream: str) -> Iterator[None]:
        self._decoding[stream] += 1
        try:
            yield
        finally:
            self._decoding[stream] -= 1
            if not self._decoding[stream]:
                del self._decoding[stream]

    def add(self, job: Job) -> None:
        self._jobs.append(job)
        waits = min(len(self._decoding) - ENOUGH_JOBS, MOST_WAITS)
        loop = asyncio.get_running_loop()
        if waits <= 0 or len(self._jobs) >= min(ENOUGH_JOBS, job.model.pass_rows):
            loop.call_soon(self._flush)
        elif not self._due:
            self._due = loop.call_later(waits * WAIT_SECONDS, self._flush)

    def _flush(self) -> None:
        if self._due:
            self._due.cancel()
        if self._jobs:
            self._hand_over(self._jobs)
        self._jobs, self._due = [], None
