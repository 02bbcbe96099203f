"""The threads that decode images and write replies, shared by what each job costs in memory.

Large jobs have a lane of their own, with half of the cores, so no ordinary frame waits behind one.
In each lane a stream has at most half of the threads, and goes to the back after each job.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from PIL import Image

from service.threads import background_threads

S = TypeVar("S")
T = TypeVar("T")

SMALL_JOB_BYTES = 64 << 20  # a 1080p PNG, or an ordinary JPEG of any size
TURN_SECONDS = 0.01  # small jobs go on for this long, to spare them a change of thread each


class Lane:
    def __init__(self, threads: ThreadPoolExecutor, share: int) -> None:
        self._threads, self.share = threads, share
        self._shares = WeakValueDictionary[str, asyncio.Semaphore]()

    async def run(self, stream: str, job: Callable[[], T]) -> T:
        async with self._shares.setdefault(stream, asyncio.Semaphore(self.share)):
            return await asyncio.get_running_loop().run_in_executor(self._threads, job)


class Decoders:
    def __init__(self, threads: int, cores: int, memory_bytes: int) -> None:
        half = max(1, min(threads, cores) // 2)
        self._small = Lane(ThreadPoolExecutor(threads, "decode"), half)
        self._large = Lane(background_threads(half, "decode-large"), max(1, half // 2))
        self._memory_bytes = memory_bytes
        self._taken_bytes = 0
        self._first_in_line, self._freed = threading.Lock(), threading.Condition()
        # glibc keeps freed blocks of up to 32 MB for their thread, and gives larger ones back.
        Image.core.set_block_size(64 << 20)  # type: ignore[attr-defined]

    async def run(self, stream: str, cost: int, job: Callable[[], T]) -> T:
        """The result of a job that takes `cost` bytes at most."""
        if cost <= SMALL_JOB_BYTES:
            return await self._small.run(stream, job)

        def within_memory() -> T:
            with self._memory(cost):
                return job()

        return await self._large.run(stream, within_memory)

    async def map(
        self, stream: str, items: Sequence[S], cost: Callable[[S], int], job: Callable[[S], T]
    ) -> list[T]:
        """On as many threads as a stream may have. It raises the error of the first bad item."""
        each = math.ceil(len(items) / self._small.share)
        if each == len(items):
            return await self._map_in_turn(stream, items, cost, job)
        parts = (items[start : start + each] for start in range(0, len(items), each))
        running = (self._map_in_turn(stream, part, cost, job) for part in parts)
        results: list[T] = []
        for part in await asyncio.gather(*running, return_exceptions=True):
            if isinstance(part, BaseException):
                raise part
            results += part
        return results

    async def _map_in_turn(
        self, stream: str, items: Sequence[S], cost: Callable[[S], int], job: Callable[[S], T]
    ) -> list[T]:
        results: list[T] = []

        def do_small_jobs() -> int | None:
            """It stops at a large one, and returns that one's cost."""
            deadline = time.monotonic() + TURN_SECONDS
            for item in items[len(results) :]:
                if (needed := cost(item)) > SMALL_JOB_BYTES:
                    return needed
                results.append(job(item))
                if time.monotonic() > deadline:
                    break
            return None

        while len(results) < len(items):
            if needed := await self._small.run(stream, do_small_jobs):
                results.append(await self.run(stream, needed, partial(job, items[len(results)])))
        return results

    @contextmanager
    def _memory(self, cost: int) -> Iterator[None]:
        """Taken in the job's thread, which a client that leaves can't stop halfway."""
        cost = min(cost, self._memory_bytes)  # a job that needs more runs alone
        with self._first_in_line, self._freed:
            self._freed.wait_for(lambda: self._taken_bytes + cost <= self._memory_bytes)
            self._taken_bytes += cost
        try:
            yield
        finally:
            with self._freed:
                self._taken_bytes -= cost
                self._freed.notify()
