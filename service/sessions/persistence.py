"""Loading and saving one session. A store that fails never stops serving."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from m2a.models.model import Model
from m2a.settings import Settings
from m2a.snapshot import write_snapshot
from m2a.state.stream import initial_state
from m2a.stats import stream_stats
from service.config import Options
from service.errors import StoreError
from service.monitoring.logs import log
from service.monitoring.metrics import ServerMetrics
from service.sessions.session import Session
from service.storage.base import Store
from service.storage.saves import Saves

T = TypeVar("T")

IDLE_SECONDS = 2  # after which the stream may have been with another server
REST_SECONDS = 5  # after a slow failure, requests don't wait for the store again


class Persistence:
    def __init__(
        self, store: Store, model: Model, options: Options, metrics: ServerMetrics
    ) -> None:
        self.model, self.options, self.metrics = model, options, metrics
        self.saves = Saves(store, model, lambda damage: self._report("damaged", damage))
        self.defaults: Settings = options.stream_defaults()
        self._threads = ThreadPoolExecutor(8, "store")  # its own, so a hung store stalls no other
        self._rest_until = 0.0

    async def call_store(self, operation: str, call: Callable[..., T], *arguments: Any) -> T:
        """Call the store off the event loop, and report a failure."""
        started = time.time()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, call, *arguments)
        except StoreError as error:
            self._report(operation, str(error))
            if time.time() - started > 1:
                self._rest_until = time.time() + REST_SECONDS
            raise

    async def refresh(self, session: Session, *, always: bool = False) -> None:
        """Take the stored state if it is later than ours. The caller holds the session's lock."""
        idle = time.time() - session.used_at > IDLE_SECONDS and not session.storing.locked()
        if not (always or idle or session.stale):
            return
        if time.time() > self._rest_until:
            async with session.storing:
                with suppress(StoreError):
                    await self._catch_up(session)
        session.provisional, session.stale = session.provisional or session.stale, False

    async def _catch_up(self, session: Session) -> None:
        if not (session.stale or session.provisional):
            listing = await self.call_store("load", self.saves.of, session.name)
            if listing.revision <= session.revision:
                return
            session.stale = True
        loaded = await self.call_store("load", self.saves.load, session.name)
        stored = loaded.state is not None or loaded.settings is not None
        if stored or (session.exists and not session.provisional):
            state = loaded.state or initial_state(self.model, loaded.settings or self.defaults)
            session.interrupt()
            session.update(state, await asyncio.to_thread(stream_stats, self.model, state))
            # With saved_at 0, the first change is saved at once, so a former owner's save fails.
            session.exists, session.unsaved, session.saved_at = stored, False, 0
        session.revision, session.stale, session.provisional = loaded.revision, False, False

    async def save(self, session: Session) -> None:
        async with session.storing:
            if not session.unsaved or session.stale or session.provisional:
                return
            state, session.saved_at = session.state, time.time()

            def write() -> bool:
                data = write_snapshot(self.model, state, frames=self.options.save_frames)
                return self.saves.save(session.name, session.revision, data)

            with suppress(StoreError):
                if await self.call_store("save", write):
                    session.revision += 1
                    session.unsaved = session.state is not state
                    self.metrics.saves.inc()
                else:
                    session.stale, session.unsaved = True, False
                    log.info(
                        "yielded to another server's later state", extra={"stream": session.name}
                    )

    async def delete(self, session: Session) -> None:
        async with session.storing:
            await self.call_store("delete", self.saves.delete, session.name)
            session.interrupt()
            state = initial_state(self.model, self.defaults)
            session.update(state, stream_stats(self.model, state))
            session.history.clear()
            session.exists = session.unsaved = session.provisional = False
            session.stale = True

    def _report(self, operation: str, problem: str) -> None:
        self.metrics.store_failures.labels(operation).inc()
        log.error("store failure", extra={"operation": operation, "problem": problem})
