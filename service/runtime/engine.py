"""A frame's way once it is decoded: its stream's lock, the answer, and then learning."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any

from torch import Tensor

from m2a import pipeline
from m2a.answering import Answer
from m2a.learning import is_due
from m2a.models.model import Model
from m2a.state.stream import merge_learning
from service.config import MB, Options
from service.monitoring.logs import log
from service.monitoring.metrics import ServerMetrics
from service.runtime.admission import Queue, Slot
from service.runtime.scheduler import Priority
from service.runtime.worker import Worker
from service.sessions.maintenance import maintain, save_changed
from service.sessions.persistence import Persistence
from service.sessions.registry import Sessions
from service.sessions.session import Session
from service.storage.base import Store
from service.storage.snapshots import Snapshots

BODIES_AT_ONCE = 4  # of the largest size
MARK_USE_SECONDS = 600  # a stream that only predicts is saved this often, so it doesn't expire


class Engine:
    def __init__(
        self, model: Model, store: Store, options: Options, metrics: ServerMetrics, threads: int
    ) -> None:
        self.model, self.options, self.metrics = model, options, metrics
        self.queue = Queue(options.queue_frames, int(BODIES_AT_ONCE * options.max_request_mb * MB))
        self.worker = Worker(model, threads)
        self.persistence = Persistence(store, model, options, metrics)
        self.sessions = Sessions(self.persistence, options)
        self.snapshots = Snapshots(store)
        self._tasks: set[asyncio.Task[None]] = set()
        self._start(maintain(self.sessions))

    async def predict(
        self, slot: Slot, frames: Tensor, held: AsyncExitStack, *, adapt: bool
    ) -> Answer:
        """Answer now. Learning follows, and takes over the request's slot, which `held` has."""
        with self.metrics.stage("wait"):
            session = await held.enter_async_context(self.sessions.locked(slot.stream, create=True))
        self.sessions.allow(session.name, session.state)
        if adapt:
            running = pipeline.process(self.model, session.state, frames)
            work = pipeline.until_answer(running)
        else:
            work = pipeline.predict_only(self.model, session.state, frames)
        with self.metrics.stage("answer"):
            answer = await self.worker.do(work, Priority.ANSWER)
        session.last_frame_at = time.time()
        self.metrics.frames.labels(answer.served_by).inc(len(frames))
        if adapt:
            self._start(self._learn(session, running, held.pop_all()))
        elif not session.exists or time.time() - session.saved_at > MARK_USE_SECONDS:
            await self.sessions.install(session, session.state)
        else:
            self.sessions.stored[session.name] = time.time()
        return answer

    async def drain(self) -> None:
        """Finish what was accepted, and save it."""
        while self.queue.slots:
            await asyncio.sleep(0.02)
        await save_changed(self.sessions)
        if lost := [name for name, session in self.sessions.in_memory.items() if session.unsaved]:
            log.error("streams could not be saved", extra={"streams": lost})

    async def _learn(
        self, session: Session, running: pipeline.Process, held: AsyncExitStack
    ) -> None:
        async with held:
            state = await asyncio.to_thread(pipeline.until_enqueued, running)
            in_spare_time = state.settings.budget == "auto"
            if is_due(state) and not in_spare_time:
                with self.metrics.stage("learn"):
                    state = await self.worker.do(pipeline.until_learned(running), Priority.LEARN)
            await self.sessions.install(session, state)
            if in_spare_time and not session.spare_learning:
                session.spare_learning = self._start(self._learn_in_spare_time(session.name))

    async def _learn_in_spare_time(self, name: str) -> None:
        """The stream goes on answering meanwhile, and keeps only its newest frames."""
        with self.sessions.pinned(name) as session:
            try:
                while is_due(before := session.state):
                    work = pipeline.learn_pending(self.model, before)
                    learned = await self.worker.do(work, Priority.SPARE)
                    async with session.lock:
                        merged = merge_learning(before, learned, session.state)
                        await self.sessions.install(session, merged)
            finally:
                if session.spare_learning is asyncio.current_task():
                    session.spare_learning = None

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and task.exception():
            self.metrics.failed_steps.inc()
            log.error("a step failed; the stream is as it was", exc_info=task.exception())
