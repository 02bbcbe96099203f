"""The sessions in memory, each used by one request at a time."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace

import torch

from m2a.adapt import METHODS
from m2a.review.labels import fits, with_feedback
from m2a.review.questions import question_of
from m2a.review.sample import ReviewFrame
from m2a.settings import RESTARTING, Settings
from m2a.state.stream import State
from service.config import MB
from service.errors import Refusal, StoreError
from service.footage.live import LiveView
from service.models.lineup import Pair, merged
from service.monitoring.logs import log
from service.notices import warn
from service.schemas import Choice
from service.sessions.current import Current
from service.sessions.eviction import Eviction
from service.sessions.overview import Overview
from service.sessions.persistence import Persistence
from service.sessions.reviewing import Reviewing
from service.sessions.session import Session
from service.sessions.totals import Today

NOT_SAVED = (
    "the change is in effect but not saved, since the store is failing; saving is tried again, and "
    "a restart before then undoes it"
)
NOT_LOADED = (
    "the change is not saved, since the store is failing; when it is back, a stored state of this "
    "stream replaces the change, so send it again then"
)
NOT_REMOVED = "the stream is deleted, but its files stay, since the store refuses to remove them"
LARGE_REVIEW = 256  # frames
INDEX_SECONDS = 3  # after a label in such a review, so that a run of labels shares one index


class Sessions:
    def __init__(self, persistence: Persistence) -> None:
        self.persistence = persistence
        self.options = persistence.options
        self.in_memory: dict[str, Session] = {}
        self.stored: dict[str, float] = {}  # every stream that is known, and when it last changed
        self.overview = Overview(self.in_memory, persistence)
        self.live = LiveView(self.options.live_view_mb * MB, self.overview.cameras)
        self.eviction = Eviction(self.in_memory, persistence, self.overview)
        self.reviewing = Reviewing(self.in_memory, persistence)
        self.today = Today(self.in_memory, persistence)

    @asynccontextmanager
    async def locked(
        self, name: str, *, create: bool = False, recheck: bool = False, replacing: bool = False
    ) -> AsyncIterator[Session]:
        """The stream, up to date, once all that was asked of it earlier is done.

        A caller that is `replacing` the state doesn't wait for learning, which would be in vain.
        """
        has_room = name in self.in_memory or replacing or await self.eviction.wait_for_room()
        with self._pinned(name, replacing) as session:
            async with session.lock:
                session.returning = session.exists
                await self.persistence.refresh(session, always=recheck)
                await self.choose(session, {})
                if session.saving.unsaved and session.exists:  # its labels may have brought it back
                    self.stored.setdefault(name, time.time())
                if create and not session.exists:
                    self._check_new_stream(has_room)
                session.in_use = True
                try:
                    yield session
                finally:
                    session.in_use, session.used_at = False, time.time()

    async def refresh(self, name: str) -> None:
        async with self.locked(name, recheck=True):
            pass

    async def begin(self, name: str) -> None:
        """Make it a stream before its first frame."""
        async with self.locked(name, create=True) as session:
            if not session.exists:
                await self.install(session, session.state)

    async def choose(self, session: Session, changes: Choice) -> None:
        """Put it on the models that it names, as they are now. The caller holds its lock."""
        choice = merged(session.choice, changes)
        if (pair := self.persistence.lineup.pair_for(session.name, choice)) is not session.pair:
            await self.persistence.move(session, pair)
        if choice != session.choice:
            session.choice = choice
            if session.exists:
                session.saving.note_change()

    async def pair_of(self, name: str) -> Pair:
        async with AsyncExitStack() as held:
            return (await self.glance(name, held, create=False))[0]

    async def glance(
        self, name: str, held: AsyncExitStack, *, create: bool
    ) -> tuple[Pair, Settings]:
        """Its models and settings without waiting for its step, so that decoding can overlap that.

        A stream that has to be looked up in the store stays in memory for as long as `held` does.
        """
        session = self.in_memory.get(name)
        busy = session and session.in_use and not session.saving.stale
        if session and (busy or not self.persistence.may_be_behind(session)):
            return session.pair, session.state.settings
        with self.persistence.metrics.stage("wait"):
            async with self.locked(name, create=create) as session:
                held.enter_context(self._pinned(name, replacing=False))
                return session.pair, session.state.settings

    @asynccontextmanager
    async def editing(
        self, name: str, *, create: bool = True, replacing: bool = False
    ) -> AsyncIterator[Session]:
        """Lock a session for an operator's change, and save that or say that it isn't saved."""
        async with self.locked(name, create=create, recheck=True, replacing=replacing) as session:
            session.stop_learning()
            yield session
            await self.persistence.save(session)
            if session.saving.stale:
                raise Refusal(503, f"another server changed {name} meanwhile; send this again")
            if session.saving.provisional:
                warn(NOT_LOADED, status=202)
            elif session.saving.unsaved:
                warn(NOT_SAVED, status=202)

    @asynccontextmanager
    async def editing_review(self, name: str) -> AsyncIterator[Session]:
        """Lock a session whose review is as the store has it. Fail if that can't be known."""
        async with self.locked(name, recheck=True) as session:
            if session.saving.provisional:
                raise Refusal(503, f"the store can't supply {name} now; retry shortly")
            if session.exists:
                async with session.saving.lock:
                    await self.persistence.catch_up_review(session)
                self.stored[name] = time.time()
            yield session

    @asynccontextmanager
    async def saving_label(
        self, session: Session, *, is_stored: bool = False
    ) -> AsyncIterator[None]:
        """Save what the block changes, but for a whole model, which waits for its next save.

        A label that `is_stored` in its own file needn't wait for a large review's index.
        """
        before, saving = session.state, session.saving
        may_wait = session.trains_whole_model and (saving.may_wait or not saving.unsaved)
        yield
        if (
            is_stored
            and len(session.review.sample.frames) > LARGE_REVIEW
            and not session.trains_whole_model
        ):
            saving.note_change()
            due_soon = time.time() + INDEX_SECONDS - self.options.save_seconds
            saving.saved_at = min(saving.saved_at, due_soon)
            return
        if may_wait:
            saving.may_wait = True
        elif session.state is not before and not session.trains_whole_model:
            await self.persistence.save(session)
        if not (session.review.is_saved or self.persistence.is_resting):
            async with saving.lock:
                await self.persistence.save_review(session)

    async def give_feedback(self, session: Session, frame: ReviewFrame) -> None:
        part = session.state.labelled_part
        if not fits(question := question_of(part), frame):
            return
        judged = with_feedback(question, part, session.review.sample, frame)
        if not torch.equal(judged.guard.feedback.counted, part.guard.feedback.counted):
            session.stop_learning()
            await self.install(session, session.state.with_labelled_part(judged))

    async def install(self, session: Session, state: State, *, restored: bool = False) -> None:
        """Make a state the stream's own. The caller holds the session's lock."""
        await self.allow(session, state.settings)
        current = Current(session.model, state)
        # A snapshot that can't be described must fail here, and all weights take long to measure.
        if restored or state.method.trains_whole_model:
            await asyncio.to_thread(current.stats)
        events = list(state.guard.journal.since(session.state.guard.journal))
        if state.classifier:
            events += state.classifier.guard.journal.since(
                session.state.labelled_part.guard.journal
            )
        for event in events:
            log.warning(
                "guard", extra={"stream": session.name, "event": event.kind, "reason": event.reason}
            )
        before = session.state
        session.update(current)
        part, earlier = state.labelled_part, before.labelled_part
        if part.monitor is not earlier.monitor or part.answers is not earlier.answers:
            session.activity.note_moment(part.monitor)
        review = session.review
        is_replaced = restored or part.step < earlier.step
        if review.sample.frames and is_replaced:
            review.sample = replace(review.sample, weights_since=time.time())
        if is_replaced or _sight(state) != _sight(before):
            review.note_new_sight()
        if state.settings.review_frames < before.settings.review_frames:
            self.reviewing.keep(session, review.sample)
            review.replaced = None
        session.exists = True
        session.saving.note_change()
        self.stored[session.name] = time.time()

    async def allow(self, session: Session, settings: Settings) -> None:
        """Refuse one more stream that trains all weights, if too many do. Those that do go on."""
        if not METHODS[settings.method].trains_whole_model or session.trains_whole_model:
            return
        others = set[str]()
        with suppress(StoreError):  # then only those in memory are known
            others = await self.persistence.call_store("list", self._stored_whole_models)
        others -= {name for name, each in self.in_memory.items() if each.exists}
        others |= {name for name, each in self.in_memory.items() if each.trains_whole_model}
        if len(others) >= self.options.whole_model_streams:
            raise Refusal(
                409,
                f"{settings.method} keeps whole models, and {len(others)} streams do "
                "already; delete one or raise --whole-model-streams",
            )
        session.trains_whole_model = True

    async def delete(self, name: str, *, with_counts: bool = True) -> bool:
        async with self.locked(name, recheck=True, replacing=True) as session:
            existed = session.exists or session.saving.provisional
            is_removed = await self.persistence.delete(session)
            self.stored.pop(name, None)
            self.overview.forget(name)
            self.live.forget(name)
            self.today.forget(name)
            if with_counts:
                had_counts, are_gone = await self.persistence.delete_counts(session)
                existed, is_removed = existed or had_counts, is_removed and are_gone
            if not is_removed:
                warn(NOT_REMOVED)
        return existed

    @contextmanager
    def _pinned(self, name: str, replacing: bool) -> Iterator[Session]:
        """The stream's session, which isn't evicted from memory inside this block."""
        if not (session := self.in_memory.get(name)):
            pair = self.persistence.lineup.pair_for(name, {})
            session = self.in_memory[name] = Session(name, pair, pair.start)
        session.users += 1
        session.replacements += replacing
        if replacing:
            session.stop_learning()
        try:
            yield session
        finally:
            session.users -= 1
            session.replacements -= replacing
            if not session.users and not session.exists:
                del self.in_memory[name]

    def _stored_whole_models(self) -> set[str]:
        """Only a save that is larger than a model can be one, so few headers are read."""
        saves, lineup = self.persistence.saves, self.persistence.lineup
        # A backend holds its weights several times over, in the forms that its kernels read.
        least = min(each.model.backend.weight_bytes for each in lineup.models.values()) // 8
        found = set()
        for name, listing in saves.of_all().items():
            if any(item.size > least for item in listing.live):
                settings, _ = saves.peek(listing, lineup.model_for(name))
                if settings and METHODS[settings.method].trains_whole_model:
                    found.add(name)
        return found

    def _check_new_stream(self, has_room: bool) -> None:
        if len(self.stored) >= self.options.max_streams:
            raise Refusal(
                429,
                f"there are {self.options.max_streams} streams; delete some or raise --max-streams",
            )
        if not has_room:
            raise Refusal(
                429,
                "streams fill their memory, and are busy or can't be saved to make room; retry "
                "shortly, check the store, or raise --stream-memory-mb",
            )


def _sight(state: State) -> tuple[object, ...]:
    """The settings whose change gives the same frame other features at once."""
    return tuple(getattr(state.settings, name) for name in (*RESTARTING, "enhance"))
