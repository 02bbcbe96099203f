"""The sessions in memory, each used by one request at a time."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from m2a.state.stream import State, initial_state
from m2a.stats import stream_stats
from service.config import MB, Options
from service.errors import Refusal
from service.monitoring.logs import log
from service.sessions.persistence import Persistence
from service.sessions.session import Session


class Sessions:
    def __init__(self, persistence: Persistence, options: Options) -> None:
        self.persistence, self.options, self.model = persistence, options, persistence.model
        self.in_memory: dict[str, Session] = {}
        self.stored: dict[str, float] = {}  # every stream that is known, and when it last changed
        self.crowded = False  # memory is past its cap, and no stream could leave it
        self._whole_model: set[str] = set()  # streams whose state is as large as the model
        state = initial_state(self.model, persistence.defaults)
        self._start = state, stream_stats(self.model, state)

    @asynccontextmanager
    async def locked(
        self, name: str, *, create: bool = False, recheck: bool = False
    ) -> AsyncIterator[Session]:
        """The stream, up to date, once all that was asked of it earlier is done."""
        with self.pinned(name) as session:
            async with session.lock:
                await self.persistence.refresh(session, always=recheck)
                if create and not session.exists:
                    self._make_room()
                try:
                    yield session
                finally:
                    session.used_at = time.time()

    @contextmanager
    def pinned(self, name: str) -> Iterator[Session]:
        """The stream's session, which isn't evicted from memory inside this block."""
        session = self.in_memory.get(name) or self.in_memory.setdefault(
            name, Session(name, *self._start)
        )
        session.users += 1
        try:
            yield session
        finally:
            session.users -= 1
            if not session.users and not session.exists:
                del self.in_memory[name]

    async def install(self, session: Session, state: State) -> None:
        """Make a state the stream's own. The caller holds the session's lock."""
        self.allow(session.name, state)
        shown = await asyncio.to_thread(stream_stats, self.model, state)
        for event in state.guard.journal.since(session.state.guard.journal):
            log.warning(
                "guard", extra={"stream": session.name, "event": event.kind, "reason": event.reason}
            )
        session.update(state, shown)
        session.exists = session.unsaved = True
        self.stored[session.name] = time.time()

    def allow(self, name: str, state: State) -> None:
        """Refuse a method that trains all weights, if too many streams use one already."""
        others = {
            n for n in self._whole_model if n != name and (n in self.stored or n in self.in_memory)
        }
        if state.method.trains_whole_model and len(others) >= self.options.whole_model_streams:
            raise Refusal(
                409,
                f"{state.settings.method} keeps whole models, and {len(others)} streams do "
                "already; delete one or raise --whole-model-streams",
            )
        self._whole_model = others | {name} if state.method.trains_whole_model else others

    @asynccontextmanager
    async def editing(self, name: str, *, create: bool = True) -> AsyncIterator[Session]:
        """Lock a session for an operator's change, which is saved before it is acknowledged."""
        async with self.locked(name, create=create, recheck=True) as session:
            session.interrupt()
            yield session
            await self.persistence.save(session)

    async def delete(self, name: str) -> bool:
        async with self.locked(name, recheck=True) as session:
            existed = session.exists or session.provisional
            await self.persistence.delete(session)
            self.stored.pop(name, None)
        return existed

    @property
    def memory_bytes(self) -> int:
        return sum(session.stats.memory_bytes for session in list(self.in_memory.values()))

    def _make_room(self) -> None:
        if len(self.stored) >= self.options.max_streams:
            raise Refusal(
                429,
                f"there are {self.options.max_streams} streams; delete some or raise --max-streams",
            )
        if self.crowded and self.memory_bytes > self.options.stream_memory_mb * MB:
            raise Refusal(
                429, "streams fill their memory and can't be saved to make room; check the store"
            )
