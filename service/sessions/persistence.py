"""Loading and saving one session. A store that fails never stops serving."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from m2a.errors import SettingsError
from m2a.settings import RESTARTING
from m2a.state.stream import State, with_settings
from service.config import Options
from service.errors import StoreError
from service.models.carrying import carried
from service.models.lineup import Lineup, Pair
from service.monitoring.logs import log
from service.monitoring.metrics import ServerMetrics
from service.sessions.current import Current
from service.sessions.ledger import Ledger
from service.sessions.review import Review
from service.sessions.session import Activity, Session
from service.storage.base import Store
from service.storage.counts import Counts
from service.storage.reviews import Reviews
from service.storage.saves import UNKNOWN, Loaded, Saves
from service.threads import background_threads

T = TypeVar("T")

IDLE_SECONDS = 2  # after which the stream may have been with another server
REST_SECONDS = 5  # after a slow failure, requests don't wait for the store again
THREADS = 8  # for saves, and as many again for the requests that wait on the store
KEPT_SETTINGS = "the stream keeps its settings, since these flags would restart it; PATCH /settings"
SAVES_AT_ONCE = 6  # in the background; the other threads are for operators' changes


class Persistence:
    def __init__(
        self, store: Store, lineup: Lineup, options: Options, metrics: ServerMetrics
    ) -> None:
        self.options, self.metrics = options, metrics
        self.lineup = lineup  # a reload replaces it, and so does an edit of the file of cameras
        report_damage = partial(self._report, "damaged")
        self.saves = Saves(store, report_damage, options.save_frames)
        self.reviews = Reviews(store, report_damage)
        self.counts = Counts(store, report_damage)
        self.review_bytes: dict[str, tuple[int, float]] = {}  # in the store, and as of when
        self.background_saves = asyncio.Semaphore(SAVES_AT_ONCE)
        self._large_save = asyncio.Lock()  # each keeps a core busy for seconds
        self.stalled_at = 0.0  # when the store last failed slowly
        # Its own threads, so that a hung store stalls nothing else.
        self._threads = ThreadPoolExecutor(THREADS, "store")
        self._saving_threads = background_threads(THREADS, "save")

    async def call_store(self, operation: str, call: Callable[..., T], *arguments: Any) -> T:
        """Call the store off the event loop, and report a failure."""
        started = time.time()
        threads = self._saving_threads if operation == "save" else self._threads
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, call, *arguments)
        except StoreError as error:
            self._report(operation, str(error))
            if time.time() - started > 1:
                self.stalled_at = time.time()
            raise

    @property
    def is_resting(self) -> bool:
        return time.time() <= self.stalled_at + REST_SECONDS

    def may_be_behind(self, session: Session) -> bool:
        """Whether the store could hold a later state, and it is time to look."""
        saving = session.saving
        idle = time.time() - session.used_at > IDLE_SECONDS and not saving.lock.locked()
        retry = saving.provisional and saving.age > self.options.save_seconds
        return idle or retry or saving.stale

    async def refresh(self, session: Session, *, always: bool = False) -> None:
        """Take the stored state if it is later than ours. The caller holds the session's lock."""
        if not (always or session.review.is_behind or self.may_be_behind(session)):
            return
        saving = session.saving
        if not self.is_resting:
            async with saving.lock:
                with suppress(StoreError):
                    if saving.stale or saving.provisional or await self.is_overtaken(session):
                        await self._load(session)
                    if session.review.is_behind:
                        await self.catch_up_review(session)
        session.review.is_behind = False
        saving.provisional, saving.stale = saving.provisional or saving.stale, False
        if saving.provisional:
            saving.saved_at = time.time()

    async def is_overtaken(self, session: Session) -> bool:
        """Whether another server has saved or deleted the stream since this state."""
        arguments = session.name, session.model, session.saving.revision, session.saving.writer
        return await self.call_store("load", self.saves.is_overtaken, *arguments)

    async def _load(self, session: Session) -> None:
        saving = session.saving
        saving.stale |= not saving.provisional  # until the store has answered
        lineup, name = self.lineup, session.name
        loaded = await self.call_store("load", self.saves.load, name, lineup.model_for(name))
        stored = loaded.state is not None
        found = await self.call_store("load", self.reviews.find, session.name)
        # Labels outlast saves that are damaged or missing, and make the stream exist again.
        has_review = bool(found.sample.labelled if loaded.is_deleted else found.sample.frames)
        if stored or (session.exists and not saving.provisional):
            session.stop_learning()
            pair, session.chosen = lineup.pair_for(name, loaded.notes.choice), set()
            current = pair.start
            if state := loaded.state:
                noted = loaded.notes.chosen
                session.chosen = set(state.settings.choices if noted is None else noted)
                current = Current(pair.model, _with_flags(session, pair, state))
                session.activity.adapted = state.answers.frames > 0
            await asyncio.to_thread(current.stats)
            session.pair, session.choice = pair, loaded.notes.choice
            session.update(current)
            session.review = Review()
            if not saving.provisional:  # the stored tracks may cross again what ours have crossed
                session.ledger = Ledger(sent=session.ledger.sent) if stored else Ledger()
            session.activity.take_stored(loaded.notes)
            session.exists = session.returning = stored
            session.trains_whole_model &= stored
            # With saved_at 0, the first change is saved at once, so a former owner's save fails.
            saving.unsaved, saving.saved_at = bool(session.ledger), 0
        elif session.choice:  # it is new, and on another model than `loaded` has the revision of
            loaded = await self.call_store("load", self.saves.load_for, session.name, session.model)
        if stored or has_review:
            session.review = Review.stored(found)
        saving.revision, saving.stale, saving.provisional = loaded.revision, False, False
        if has_review and not stored:
            session.exists = saving.unsaved = True
        if has_review and not found.is_whole:
            await self.save_review(session, always=True)

    async def move(self, session: Session, pair: Pair) -> None:
        """To other models, with its settings, counts and labels. The caller holds its lock."""
        session.stop_learning()
        if not self.is_resting:
            await self.save(session)  # for if it returns to this one
        saving, before = session.saving, session.state
        async with saving.lock:
            found = Loaded(saving.revision)
            if pair.model.fingerprint != session.model.fingerprint:
                found = Loaded(UNKNOWN)
                if not self.is_resting:
                    with suppress(StoreError):
                        load = partial(self.saves.load_for, session.name, pair.model)
                        found = await self.call_store("load", load)

            def carry() -> Current:
                state = carried(session.name, session.model, before, pair.model, found.state)
                (current := Current(pair.model, _with_flags(session, pair, state))).stats()
                return current

            current = await asyncio.to_thread(carry) if session.exists else pair.start
            session.note_move(pair, current)
            saving.revision = found.revision

    async def catch_up_review(self, session: Session) -> None:
        """The caller holds both of the session's locks."""
        review = session.review
        review.merge(await self.call_store("load", self.reviews.find, session.name, review.saved))

    async def save(self, session: Session) -> None:
        """It leaves the session `unsaved` if the store fails, and `stale` if that has moved on."""
        saving = session.saving
        async with self._large_save if session.trains_whole_model else nullcontext(), saving.lock:
            session.ledger.close()
            if not saving.at_risk or saving.provisional:
                return
            state, activity, saving.saved_at = session.state, session.activity, time.time()
            notes = replace(
                session.glance(),
                history=tuple(activity.history),
                marks=tuple(activity.marks),
                counted_recording=activity.counted_recording,
            )
            arguments = session.name, session.model, saving.revision, saving.writer, state, notes
            try:
                revision = await self.call_store("save", self.saves.save, *arguments)
            except StoreError:
                if not self.is_resting:  # on a full disk, the frames that it drops make room
                    await self.save_review(session)
                saving.is_refused = True
                return
            if revision:
                saving.revision, saving.is_refused = revision, False
                self.metrics.saves.inc()
                await self.save_review(session)
                await self._save_counts(session)
                is_whole = session.review.is_saved and not session.ledger
                saving.unsaved = not is_whole or session.state is not state
            else:
                saving.stale, saving.unsaved = True, False
                log.info("yielded to another server's later state", extra={"stream": session.name})

    async def _save_counts(self, session: Session) -> None:
        try:
            while batch := session.ledger.next_batch():
                await self.call_store("save", self.counts.add, session.name, batch.id, batch.days)
                batch.days = {}
        except StoreError:
            session.saving.is_refused = True

    async def save_review(self, session: Session, *, always: bool = False) -> None:
        """The caller holds the saving's lock. After a failure, the next save tries again."""
        review, sample = session.review, session.review.sample
        if review.is_saved and not always:
            return
        arguments = session.name, sample, review.saved, dict(review.footage)
        try:
            saved = await self.call_store("save", self.reviews.save, *arguments)
        except StoreError:
            session.saving.note_change()
            session.saving.is_refused = True
            return
        session.saving.is_refused = False
        review.note_saved(sample)
        review.is_behind |= saved.sample != sample  # it was merged with another server's changes
        if saved.sample == sample and saved.files.revision == review.revision + 1:
            review.revision += 1  # so the next label needn't list the files
        self.review_bytes[session.name] = saved.files.bytes, time.time()

    async def delete(self, session: Session) -> bool:
        """False if the stream's files are only marked as deleted, and stay in the store."""
        saving = session.saving
        async with saving.lock:
            # The review goes first, since labels that were left would bring the stream back.
            is_tidy = await self.call_store("delete", self.reviews.delete, session.name)
            session.review = Review()
            self.review_bytes[session.name] = 0, time.time()
            removed = await self.call_store("delete", self.saves.delete, session.name)
            session.current, session.activity = session.pair.start, Activity()
            session.chosen, session.choice, session.ledger = set(), {}, Ledger()
            session.exists = session.trains_whole_model = False
            saving.unsaved, saving.provisional, saving.stale = False, False, True
            return removed and is_tidy

    async def delete_counts(self, session: Session) -> tuple[bool, bool]:
        """Whether the store had any, and whether they are gone."""
        async with session.saving.lock:
            return await self.call_store("delete", self.counts.delete, session.name)

    def _report(self, operation: str, problem: str) -> None:
        self.metrics.store_failures.labels(operation).inc()
        log.error("store failure", extra={"operation": operation, "problem": problem})


def _with_flags(session: Session, pair: Pair, state: State) -> State:
    """Today's, for what the stream hasn't chosen. No flag makes it forget what it learned."""
    before, flags = state.settings, pair.start.state.settings
    kept = [name for name in RESTARTING if getattr(before, name) != getattr(flags, name)]
    own = session.chosen & before.choices.keys()
    if before.choices == flags.choices | {name: before.choices[name] for name in own}:
        return state
    if ignored := sorted(set(kept) - own):
        log.warning(KEPT_SETTINGS, extra={"stream": session.name, "settings": ignored})
        return state
    with suppress(SettingsError):  # its own choices may not go with the flags
        after = flags.changed({name: getattr(before, name) for name in own}, pair.model)
        if all(getattr(before, name) == getattr(after, name) for name in RESTARTING):
            return with_settings(pair.model, state, after)
    return state
