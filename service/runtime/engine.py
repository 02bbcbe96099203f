"""A frame's way once it is decoded: its stream's lock, the answer, and then learning."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from PIL import Image

from m2a import pipeline
from m2a.answer import Answer
from m2a.frames import Frames
from m2a.media import read_image
from m2a.media.framing import Region
from m2a.models.passes import on_one_thread
from m2a.naming.crops import cut
from m2a.results import Reading, Reporting
from m2a.state.stream import State, merge_learning
from m2a.tracking.following import Followed
from service.config import MB, Options
from service.footage.frames import Upload
from service.footage.sampler import Sampler
from service.footage.teacher import Teacher
from service.models.lineup import Lineup
from service.monitoring.logs import log
from service.monitoring.metrics import ServerMetrics
from service.notices import warn
from service.runtime.admission import Queue, Slot
from service.runtime.decoders import Decoders
from service.runtime.host import Host
from service.runtime.memory import body_bytes, worst_case
from service.runtime.scheduler import NEW_STREAMS, Priority
from service.runtime.worker import Worker
from service.sessions.maintenance import maintain, save_changed
from service.sessions.persistence import Persistence
from service.sessions.registry import Sessions
from service.sessions.session import Session
from service.storage.base import Store
from service.storage.snapshots import Snapshots

MARK_USE_SECONDS = 600  # a stream that only predicts is saved this often, so it doesn't expire


class Engine:
    def __init__(
        self, lineup: Lineup, store: Store, options: Options, metrics: ServerMetrics, cores: int
    ) -> None:
        self.options, self.metrics = options, metrics
        self.queue = Queue(options.queue_frames, body_bytes(options))
        self._decoder_count = decoders = options.decoders or max(cores, 2)
        # Threads for images, a thread for the models' device, and threads for the work around it.
        self.decoders = Decoders(decoders, cores, int(options.decode_memory_mb * MB))
        self.worker = Worker(cores)
        self.host = Host(self.worker, cores)
        self.persistence = Persistence(store, lineup, options, metrics)
        self.sessions = Sessions(self.persistence)
        self.snapshots = Snapshots(store, lambda fingerprint: self.lineup.model_with(fingerprint))
        self.sampler = Sampler(self.sessions, self.worker, self.decoders)
        self.teacher = Teacher(self.sessions, self.host)
        self._cutting = threading.Semaphore(decoders)  # each has a whole picture decoded
        self.large_restore = asyncio.Lock()
        self.out_of_time = asyncio.Event()  # while draining: what is unanswered is refused
        self._tasks: set[asyncio.Task[None]] = set()
        self._start(maintain(self.sessions))

    @property
    def lineup(self) -> Lineup:
        return self.persistence.lineup

    @property
    def worst_case(self) -> dict[str, int]:
        return worst_case(self.lineup.memories, self.options, self._decoder_count)

    async def predict(
        self,
        session: Session,
        slot: Slot,
        held: AsyncExitStack,
        frames: Frames,
        reporting: Reporting,
        uploads: list[Upload],
        *,
        adapt: bool,
        trial: bool = False,
    ) -> Answer:
        """Answer now. Learning follows, and takes over what the request has `held`.

        That is its slot in the queue and the stream's lock, so the stream's next frames wait for
        the step. A trial leaves no trace, and makes no stream.
        """
        count, model = len(frames), session.model
        session.pair.memory.check_batch(session.state, count, adapt=adapt)
        await self.sessions.allow(session, session.state.settings)  # within --whole-model-streams
        # Whom the scheduler charges. New streams share an account, so that new names win nothing.
        account = session.name if session.exists or count > model.pass_rows else NEW_STREAMS
        if not trial:
            if frames.are_timed and session.state.settings.tracks:  # so these are no test photos
                session.activity.adapted = False
            session.activity.note_request(count, adapt)
        watched = session.activity.is_from_camera(adapt) and not trial
        await self.teacher.catch_up(session)
        cutter, may_fit = partial(self._cut, uploads), session.state.memory.may_refit(count)
        answering = pipeline.answer(
            model, session.state, frames, reporting, adapt=adapt, watched=watched, cut=cutter
        )
        with self.metrics.stage("answer"):
            await self.host.measure(frames)
            answer, state = await self.host.run(
                model, answering, Priority.ANSWER, account, count, may_fit or bool(model.classifier)
            )
        self.metrics.frames.labels(answer.served_by).inc(count)
        if trial:
            return answer
        if answer.followed and (warning := answer.followed.warning):
            warn(warning)
            log.warning(warning, extra={"stream": session.name})
        show = partial(self._show, session, slot, uploads, answer, state)
        if adapt:
            self._start(self._learn(session, state, answer.followed, show, held.pop_all(), account))
            return answer
        if watched:
            session.stop_learning()
            await self._install(session, state, answer.followed)
            await show()
        else:
            await self._mark_used(session)
        return answer

    def note_answers(self, stream: str, readings: Sequence[Reading], *, adapt: bool) -> None:
        session = self.sessions.in_memory.get(stream)
        if session and session.activity.is_from_camera(adapt):
            classes = session.pair.class_counts.with_own(session.state.settings)
            classes.add(session.activity.answered, readings)
            session.activity.reading = readings[-1]

    async def drain(self) -> list[str]:
        """Finish what was accepted, within `--drain-seconds`. It returns the unsaved streams."""
        self.queue.closed = True
        saving = self._start(save_changed(self.sessions))  # in case the end comes sooner
        deadline = time.monotonic() + self.options.drain_seconds
        while self.queue.frames.total and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        self.out_of_time.set()
        for session in self.sessions.in_memory.values():
            session.stop_learning()
        while self.queue.frames.total:
            await asyncio.sleep(0.02)
        await asyncio.gather(saving, save_changed(self.sessions))
        return [name for name, session in self.sessions.in_memory.items() if session.saving.at_risk]

    def _cut(self, uploads: list[Upload], row: int, regions: Sequence[Region]) -> list[Image.Image]:
        with self._cutting:
            upload, most = uploads[row], self.options.max_pixels
            return cut(read_image(upload.content, upload.name, max_pixels=most), regions)

    async def _install(self, session: Session, state: State, followed: Followed | None) -> None:
        """Tracks and their crossings become the stream's together, so no save has only one."""
        await self.sessions.install(session, state)
        if followed:
            session.ledger.latest.add(followed.events, followed.watched)
            session.activity.traffic.add(followed, state.settings, session.pair.class_counts)
            self.sessions.today.add(session.name, followed.events)

    async def _mark_used(self, session: Session) -> None:
        if not session.exists or session.saving.age > MARK_USE_SECONDS:
            await self.sessions.install(session, session.state)
        self.sessions.stored[session.name] = time.time()

    async def _show(
        self, session: Session, slot: Slot, uploads: list[Upload], answer: Answer, state: State
    ) -> None:
        """Keep what an operator may look at, and let go of the uploads."""
        self.sessions.live.note(session.name, uploads, answer, state)
        await self.sampler.offer(session, state, uploads, answer)
        uploads.clear()
        slot.hold(bytes=0)

    async def _learn(
        self,
        session: Session,
        state: State,
        followed: Followed | None,
        show: Callable[[], Awaitable[None]],
        held: AsyncExitStack,
        account: str,
    ) -> None:
        """A step that is stopped leaves its frames pending."""
        async with held:
            await show()
            in_spare_time = state.settings.budget == "auto"
            if state.is_due and not in_spare_time and self._may_learn(session):
                work = pipeline.learn(session.model, state)
                learning = self.host.run(
                    session.model, work, Priority.LEARN, account, len(state.pending)
                )
                session.learning = step = asyncio.create_task(learning)
                with self.metrics.stage("learn"):
                    await asyncio.wait([step])
                session.learning = None
                state = state if step.cancelled() else step.result()
            await self._install(session, state, followed)
            if in_spare_time and not session.spare_learning and self._may_learn(session):
                session.spare_learning = self._start(self._learn_in_spare_time(session))

    async def _learn_in_spare_time(self, session: Session) -> None:
        """The stream goes on answering meanwhile, and keeps only its newest frames."""
        try:
            while (before := session.state).is_due:
                work = on_one_thread(pipeline.learn(session.model, before))
                learned = await self.worker.do(session.model, work, Priority.SPARE, session.name)
                async with session.lock:
                    merged = merge_learning(before, learned, session.state)
                    await self.sessions.install(session, merged)
        finally:
            if session.spare_learning is asyncio.current_task():
                session.spare_learning = None

    def _may_learn(self, session: Session) -> bool:
        return not (session.replacements or self.out_of_time.is_set())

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
