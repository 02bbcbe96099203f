"""Keeping the sessions in memory under `--stream-memory-mb`."""

import asyncio
import time

from service.config import MB
from service.sessions.overview import Overview
from service.sessions.persistence import Persistence
from service.sessions.session import Session

ROOM_SECONDS = 2  # that a stream waits to enter memory
ACTIVE_SECONDS = 600  # a camera that has been idle for longer is no more worth keeping than any


class Eviction:
    def __init__(
        self, in_memory: dict[str, Session], persistence: Persistence, overview: Overview
    ) -> None:
        self.in_memory, self.persistence, self.overview = in_memory, persistence, overview
        self._cap = persistence.options.stream_memory_mb * MB
        self._line = asyncio.Lock()
        self._freeing: asyncio.Task[None] | None = None

    @property
    def memory_bytes(self) -> int:
        return sum(session.memory_bytes for session in list(self.in_memory.values()))

    async def wait_for_room(self) -> bool:
        """False if sessions still fill the memory after a while, busy or unsaved."""
        try:
            async with asyncio.timeout(ROOM_SECONDS), self._line:
                while self.memory_bytes > self._cap:
                    await self.free_memory()
                    await asyncio.sleep(0.02 if self.memory_bytes > self._cap else 0)
        except TimeoutError:
            return False
        return True

    async def free_memory(self) -> None:
        """Callers share one round, and none of them can cancel it in the middle of a save."""
        if not self._freeing or self._freeing.done():
            self._freeing = asyncio.create_task(self._evict_the_idlest())
        await asyncio.shield(self._freeing)

    def evict(self, session: Session) -> bool:
        """A step in spare time is dropped. Its frames are in the save, and wait for the next."""
        unused = not session.users and self.in_memory.get(session.name) is session
        if unused:
            session.stop_learning()
            session.saving.unsaved = False
            del self.in_memory[session.name]
            self.overview.remember(session)
        return unused

    async def _evict_the_idlest(self) -> None:
        """Streams that were used once go first, so that a flood of names evicts no camera."""
        excess = self.memory_bytes - self._cap
        if excess <= 0:
            return
        for session in sorted(self.in_memory.values(), key=_worth):
            if excess <= 0:
                break
            if session.users:
                continue
            state, size, saving = session.state, session.memory_bytes, session.saving
            await self.persistence.save(session)
            if not saving.at_risk and self.evict(session):
                excess -= size
            elif saving.at_risk and session.state is state and not saving.provisional:
                await asyncio.sleep(1)  # a failing store isn't asked many times a second
                return


def _worth(session: Session) -> tuple[bool, float]:
    return session.returning and time.time() - session.used_at < ACTIVE_SECONDS, session.used_at
