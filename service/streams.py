"""The streams in memory, and whose turn it is at each."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from m2a.figures import figures
from m2a.state import State, fresh
from service.config import MB, Options
from service.entry import Entry
from service.errors import Refusal
from service.keeper import Keeper
from service.logs import log


class Streams:
    def __init__(self, keeper: Keeper, options: Options) -> None:
        self.keeper, self.options, self.model = keeper, options, keeper.model
        self.entries: dict[str, Entry] = {}
        self.stored: dict[str, float] = {}  # every stream that is known, and when it last changed
        self.crowded = False  # memory is past its cap, and no stream could leave it
        self._whole_model: set[str] = set()  # streams whose state is as large as the model
        state = fresh(self.model, keeper.defaults)
        self._start = state, figures(self.model, state)

    @asynccontextmanager
    async def turn(
        self, name: str, *, create: bool = False, recheck: bool = False
    ) -> AsyncIterator[Entry]:
        """The stream, up to date, once all that was asked of it earlier is done."""
        with self.using(name) as entry:
            async with entry.turn:
                await self.keeper.refresh(entry, always=recheck)
                if create and not entry.exists:
                    self._make_room()
                try:
                    yield entry
                finally:
                    entry.used_at = time.time()

    @contextmanager
    def using(self, name: str) -> Iterator[Entry]:
        """The stream's entry, which stays in memory meanwhile."""
        entry = self.entries.get(name) or self.entries.setdefault(name, Entry(name, *self._start))
        entry.users += 1
        try:
            yield entry
        finally:
            entry.users -= 1
            if not entry.users and not entry.exists:
                del self.entries[name]

    async def install(self, entry: Entry, state: State) -> None:
        """Make a state the stream's own. Call it in the stream's turn."""
        self.allow(entry.name, state)
        shown = await asyncio.to_thread(figures, self.model, state)
        for event in state.guard.journal.since(entry.state.guard.journal):
            log.warning(
                "guard", extra={"stream": entry.name, "event": event.kind, "reason": event.reason}
            )
        entry.show(state, shown)
        entry.exists = entry.unsaved = True
        self.stored[entry.name] = time.time()

    def allow(self, name: str, state: State) -> None:
        """Refuse one whole model too many."""
        others = {
            n for n in self._whole_model if n != name and (n in self.stored or n in self.entries)
        }
        if state.method.trains_whole_model and len(others) >= self.options.whole_model_streams:
            raise Refusal(
                409,
                f"{state.settings.method} keeps whole models, and {len(others)} streams do "
                "already; delete one or raise --whole-model-streams",
            )
        self._whole_model = others | {name} if state.method.trains_whole_model else others

    @asynccontextmanager
    async def changing(self, name: str, *, create: bool = True) -> AsyncIterator[Entry]:
        """A turn for an operator's change, which is saved before it is acknowledged."""
        async with self.turn(name, create=create, recheck=True) as entry:
            entry.interrupt()
            yield entry
            await self.keeper.save(entry)

    async def delete(self, name: str) -> bool:
        async with self.turn(name, recheck=True) as entry:
            existed = entry.exists or entry.provisional
            await self.keeper.delete(entry)
            self.stored.pop(name, None)
        return existed

    @property
    def memory_bytes(self) -> int:
        return sum(entry.figures.memory_bytes for entry in list(self.entries.values()))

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
