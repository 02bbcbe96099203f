"""Keeping one stream's memory and store in step. A store that fails never stops serving."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from m2a.figures import figures
from m2a.models.model import Model
from m2a.settings import Settings
from m2a.snapshot import write_snapshot
from m2a.state import fresh
from service.config import Options
from service.entry import Entry
from service.errors import StoreError
from service.logs import log
from service.metrics import ServerMetrics
from service.storage.base import Store
from service.storage.saves import Saves

T = TypeVar("T")

IDLE_SECONDS = 2  # after which the stream may have been with another server
REST_SECONDS = 5  # after a slow failure, requests don't wait for the store again


class Keeper:
    def __init__(
        self, store: Store, model: Model, options: Options, metrics: ServerMetrics
    ) -> None:
        self.model, self.options, self.metrics = model, options, metrics
        self.saves = Saves(store, model, lambda damage: self._report("damaged", damage))
        self.defaults: Settings = options.stream_defaults()
        self._threads = ThreadPoolExecutor(8, "store")  # its own, so a hung store stalls no other
        self._rest_until = 0.0

    async def ask(self, operation: str, call: Callable[..., T], *arguments: Any) -> T:
        """Call the store off the event loop, and report a failure."""
        started = time.time()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, call, *arguments)
        except StoreError as error:
            self._report(operation, str(error))
            if time.time() - started > 1:
                self._rest_until = time.time() + REST_SECONDS
            raise

    async def refresh(self, entry: Entry, *, always: bool = False) -> None:
        """Take the stored state if it is later than ours. Call it in the stream's turn."""
        idle = time.time() - entry.used_at > IDLE_SECONDS and not entry.storing.locked()
        if not (always or idle or entry.stale):
            return
        if time.time() > self._rest_until:
            async with entry.storing:
                with suppress(StoreError):
                    await self._catch_up(entry)
        entry.provisional, entry.stale = entry.provisional or entry.stale, False

    async def _catch_up(self, entry: Entry) -> None:
        if not (entry.stale or entry.provisional):
            listing = await self.ask("load", self.saves.of, entry.name)
            if listing.revision <= entry.revision:
                return
            entry.stale = True
        loaded = await self.ask("load", self.saves.load, entry.name)
        stored = loaded.state is not None or loaded.settings is not None
        if stored or (entry.exists and not entry.provisional):
            state = loaded.state or fresh(self.model, loaded.settings or self.defaults)
            entry.interrupt()
            entry.show(state, await asyncio.to_thread(figures, self.model, state))
            # A saved_at of 0 has the first change saved at once, which shuts out a former owner.
            entry.exists, entry.unsaved, entry.saved_at = stored, False, 0
        entry.revision, entry.stale, entry.provisional = loaded.revision, False, False

    async def save(self, entry: Entry) -> None:
        async with entry.storing:
            if not entry.unsaved or entry.stale or entry.provisional:
                return
            state, entry.saved_at = entry.state, time.time()

            def write() -> bool:
                data = write_snapshot(self.model, state, frames=self.options.save_frames)
                return self.saves.save(entry.name, entry.revision, data)

            with suppress(StoreError):
                if await self.ask("save", write):
                    entry.revision += 1
                    entry.unsaved = entry.state is not state
                    self.metrics.saves.inc()
                else:
                    entry.stale, entry.unsaved = True, False
                    log.info(
                        "yielded to another server's later state", extra={"stream": entry.name}
                    )

    async def delete(self, entry: Entry) -> None:
        async with entry.storing:
            await self.ask("delete", self.saves.delete, entry.name)
            entry.interrupt()
            state = fresh(self.model, self.defaults)
            entry.show(state, figures(self.model, state))
            entry.history.clear()
            entry.exists = entry.unsaved = entry.provisional = False
            entry.stale = True

    def _report(self, operation: str, problem: str) -> None:
        self.metrics.store_failures.labels(operation).inc()
        log.error("store failure", extra={"operation": operation, "problem": problem})
