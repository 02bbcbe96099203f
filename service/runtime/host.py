"""The parts of a frame's way that need no device, which run beside the worker."""

import asyncio
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from m2a.runtime.passes import resume
from service.runtime.scheduler import Priority
from service.runtime.worker import Worker

# Work on this many bytes of frames and logits takes about as long as a change of thread.
BRIEF_BYTES = 100_000


@dataclass(frozen=True)
class Host:
    worker: Worker
    frame_bytes: int

    async def run(
        self, work: Generator[Any, Any, Any], priority: Priority, account: str, frames: int
    ) -> Any:
        """Run `HostWork` up to its next pause or its end, and hand its pieces to the worker."""
        brief, result = frames * self.frame_bytes <= BRIEF_BYTES, None
        while True:
            request = (
                resume(work, result) if brief else await asyncio.to_thread(resume, work, result)
            )
            if not isinstance(request, Generator):
                return request
            result = await self.worker.do(request, priority, account, frames)
