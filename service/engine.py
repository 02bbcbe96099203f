"""A frame's way once it is decoded: its stream's turn, the answer, and then learning."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from torch import Tensor

from m2a.learning import is_due, learning
from m2a.models.model import Model
from m2a.stream import Answer, answering, taking
from service.admission import Place, Queue
from service.config import MB, Options
from service.entry import Entry
from service.keeper import Keeper
from service.logs import log
from service.metrics import ServerMetrics
from service.storage.base import Store
from service.storage.snapshots import Snapshots
from service.streams import Streams
from service.upkeep import keep_up, save_changed
from service.worker import Urgency, Worker

BODIES_AT_ONCE = 4  # of the largest size
MARK_USE_SECONDS = 600  # a stream that only predicts is saved this often, so it doesn't expire


class Engine:
    def __init__(
        self, model: Model, store: Store, options: Options, metrics: ServerMetrics, threads: int
    ) -> None:
        self.model, self.options, self.metrics = model, options, metrics
        self.queue = Queue(options.queue_frames, int(BODIES_AT_ONCE * options.max_request_mb * MB))
        self.worker = Worker(model, threads)
        self.keeper = Keeper(store, model, options, metrics)
        self.streams = Streams(self.keeper, options)
        self.snapshots = Snapshots(store)
        self._tasks: set[asyncio.Task[None]] = set()
        self._start(keep_up(self.streams))

    async def predict(
        self, place: Place, frames: Tensor, held: AsyncExitStack, *, adapt: bool
    ) -> Answer:
        """Answer now. Learning follows, and takes over the request's place, which `held` has."""
        with self.metrics.stage("wait"):
            entry = await held.enter_async_context(self.streams.turn(place.stream, create=True))
        self.streams.allow(entry.name, entry.state)
        with self.metrics.stage("answer"):
            answer = await self.worker.do(
                answering(self.model, entry.state, frames, adapt=adapt), Urgency.ANSWER
            )
        entry.last_frame_at = time.time()
        self.metrics.frames.labels(answer.served_by).inc(len(frames))
        if adapt:
            self._start(self._learn(entry, frames, answer, held.pop_all()))
        elif not entry.exists or time.time() - entry.saved_at > MARK_USE_SECONDS:
            await self.streams.install(entry, entry.state)
        else:
            self.streams.stored[entry.name] = time.time()
        return answer

    async def drain(self) -> None:
        """Finish what was accepted, and save it."""
        while self.queue.places:
            await asyncio.sleep(0.02)
        await save_changed(self.streams)
        if lost := [name for name, entry in self.streams.entries.items() if entry.unsaved]:
            log.error("streams could not be saved", extra={"streams": lost})

    async def _learn(
        self, entry: Entry, frames: Tensor, answer: Answer, held: AsyncExitStack
    ) -> None:
        async with held:
            state = await asyncio.to_thread(taking, entry.state, frames, answer)
            in_spare_time = state.settings.budget == "auto"
            if is_due(state) and not in_spare_time:
                with self.metrics.stage("learn"):
                    state = await self.worker.do(learning(self.model, state), Urgency.LEARN)
            await self.streams.install(entry, state)
            if in_spare_time and not entry.spare_learning:
                entry.spare_learning = self._start(self._learn_in_spare_time(entry.name))

    async def _learn_in_spare_time(self, name: str) -> None:
        """The stream goes on answering meanwhile, and keeps only its newest frames."""
        with self.streams.using(name) as entry:
            try:
                while is_due(before := entry.state):
                    after = await self.worker.do(learning(self.model, before), Urgency.SPARE)
                    async with entry.turn:
                        intake = entry.state.intake.after(before.intake)
                        await self.streams.install(entry, replace(after, intake=intake))
            finally:
                if entry.spare_learning is asyncio.current_task():
                    entry.spare_learning = None

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and task.exception():
            self.metrics.failed_steps.inc()
            log.error("a step failed; the stream is as it was", exc_info=task.exception())
