"""The parts of a frame's way that need no device, which run beside the worker."""

import asyncio
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from m2a.frames import Frames, measure
from m2a.models.model import Model
from m2a.models.passes import HostWork, resume
from service.runtime.memory import frame_bytes
from service.runtime.scheduler import Priority
from service.runtime.worker import Worker

# On so few bytes of frames and logits, the work is mostly Python's, which no thread would speed up.
BRIEF_BYTES = 40_000

T = TypeVar("T")


class Host:
    def __init__(self, worker: Worker, cores: int = 1) -> None:
        self.worker = worker
        self._threads = ThreadPoolExecutor(cores, "host")  # more would only contend for the GIL
        self._unmeasured: list[Frames] = []

    async def measure(self, frames: Frames) -> None:
        """Small frames wait for those that have arrived with them, and are measured together."""
        if frames.pixels.numel() > BRIEF_BYTES:
            return
        self._unmeasured.append(frames)
        await asyncio.sleep(0)
        waiting, self._unmeasured = self._unmeasured, []
        measure(waiting)

    async def run(
        self,
        model: Model,
        work: HostWork[T],
        priority: Priority,
        account: str,
        frames: int,
        is_long: bool = False,
    ) -> T:
        """The work's result. Its pieces that need the device go to the worker.

        It `is_long` if it may fit labels or cut crops, however few and small its frames are.
        """
        request = await self._resume(model, work, None, frames, is_long)
        while isinstance(request, Generator):
            result = await self.worker.do(model, request, priority, account, frames)
            request = await self._resume(model, work, result, frames, is_long)
        done: T = request
        return done

    async def _resume(
        self, model: Model, work: HostWork[Any], result: Any, frames: int, is_long: bool
    ) -> Any:
        if frames * frame_bytes(model) <= BRIEF_BYTES and not is_long:
            return resume(work, result)
        if frames > model.pass_rows:  # no camera's frame should wait behind these
            return await asyncio.to_thread(resume, work, result)
        return await asyncio.get_running_loop().run_in_executor(self._threads, resume, work, result)
