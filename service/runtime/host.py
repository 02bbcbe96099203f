"""The parts of a frame's way that need no device, which run beside the worker."""

import asyncio
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from m2a.runtime.passes import resume
from service.runtime.scheduler import Priority
from service.runtime.worker import Worker

# On so few bytes of frames and logits, the work is mostly Python's, which no thread would speed up.
BRIEF_BYTES = 40_000

Running = Generator[Any, Any, Any]


class Host:
    def __init__(self, worker: Worker, frame_bytes: int, cores: int = 1) -> None:
        self.worker, self.frame_bytes = worker, frame_bytes
        self._threads = ThreadPoolExecutor(cores, "host")  # more would only contend for the GIL

    async def run(self, work: Running, priority: Priority, account: str, frames: int) -> Any:
        """Run `HostWork` up to its next pause or its end, and hand its pieces to the worker."""
        request = await self._resume(work, None, frames)
        while isinstance(request, Generator):
            result = await self.worker.do(request, priority, account, frames)
            request = await self._resume(work, result, frames)
        return request

    async def _resume(self, work: Running, result: Any, frames: int) -> Any:
        if frames * self.frame_bytes <= BRIEF_BYTES:
            return resume(work, result)
        if frames > self.worker.model.pass_rows:  # no camera's frame should wait behind these
            return await asyncio.to_thread(resume, work, result)
        return await asyncio.get_running_loop().run_in_executor(self._threads, resume, work, result)
