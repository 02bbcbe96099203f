"""A session is one stream in memory: its state, and what the server notes beside it."""

import asyncio
import secrets
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from m2a.models.model import Model
from m2a.review.accuracy import Accuracy
from m2a.review.classes import accuracy_of
from m2a.review.questions import question_for
from m2a.review.sample import ReviewFrame, Sample
from m2a.state.stream import State
from m2a.watch.stats import Stats
from service.schemas import Moment
from service.sessions.current import Current
from service.storage.reviews import NO_REVIEW, Footage, Found

MOMENTS = 120
SECONDS_BETWEEN_MOMENTS = 1
REVIEW_FRAME_BYTES = 1 << 10  # of its Python objects


@dataclass(eq=False)
class Session:
    name: str
    current: Current
    exists: bool = False  # until then, the state is what the stream would start with

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # first come, first served
    users: int = 0  # requests and tasks that hold this session or wait for its lock
    replacements: int = 0  # those of them that will reset, restore or delete it
    in_use: bool = False  # whether the lock's holder has brought it up to date
    used_at: float = 0
    returning: bool = False  # whether it has had more than one request
    last_frame_at: float | None = None
    objects: dict[str, int] | None = None  # a detector's counts in the last frame
    adapted: bool = False  # whether it has had frames to adapt to, even before a reset
    trains_whole_model: bool = False  # or has just been allowed to
    history: deque[Moment] = field(default_factory=lambda: deque(maxlen=MOMENTS))
    answered: Counter[str] = field(default_factory=Counter)  # by class, for the metrics
    review: Sample = NO_REVIEW
    footage: dict[str, Footage] = field(default_factory=dict)  # of its frames, until that is saved
    frame_bytes: int = 0  # of the last one that was encoded for review
    logged_stop: str = ""  # why sampling has stopped
    on_screen: tuple[ReviewFrame, Footage] | None = None  # the one that was fetched last
    replaced: tuple[ReviewFrame, Footage] | None = None  # that one, if a newer has taken its place
    learning: asyncio.Task[Any] | None = None
    spare_learning: asyncio.Task[None] | None = None

    storing: asyncio.Lock = field(default_factory=asyncio.Lock)
    revision: int = 0  # the stored one that this state comes from
    writer: str = field(default_factory=lambda: secrets.token_hex(8))  # it signs this one's saves
    stale: bool = True  # the store may hold a later revision
    provisional: bool = False  # begun without the store, and so never written to it
    unsaved: bool = False
    may_wait: bool = False  # for its next save, since only a label's feedback is unsaved
    is_refused: bool = False  # whether the store failed to take its last save
    saved_at: float = 0
    saved_review: Sample = NO_REVIEW
    review_is_behind: bool = False  # another server has changed the stored one
    review_listing: int = 0  # a hash of its files, when it was last read

    @property
    def state(self) -> State:
        return self.current.state

    @property
    def stats(self) -> Stats:
        return self.current.stats()

    @property
    def at_risk(self) -> bool:
        """Whether this state exists nowhere else, and no other server has gone past it."""
        return self.unsaved and not self.stale

    @property
    def memory_bytes(self) -> int:
        shown = (each[1] for each in (self.on_screen, self.replaced) if each)
        unsaved = sum(footage.size for footage in [*self.footage.values(), *shown])
        return self.current.memory_bytes() + unsaved + REVIEW_FRAME_BYTES * len(self.review.frames)

    def is_from_camera(self, adapt: bool) -> bool:
        """A frame that is only predicted is a test photo, unless the stream has had no other."""
        return adapt or not self.adapted

    def update(self, current: Current) -> None:
        self.current, state = current, current.state
        self.adapted = self.adapted or state.answers.frames > 0
        self.trains_whole_model = state.method.trains_whole_model

    def accuracy(self, model: Model) -> Accuracy | None:
        return accuracy_of(question_for(model), self.review.frames)[0]

    def change_review(self, sample: Sample) -> None:
        kept = {frame.id for frame in sample.frames}
        self.footage = {id: footage for id, footage in self.footage.items() if id in kept}
        self.review = sample

    def take_stored_review(self, found: Found | None) -> None:
        self.review = self.saved_review = found.sample if found else NO_REVIEW
        self.review_listing = found.files.listing if found else 0
        self.footage, self.on_screen, self.replaced = {}, None, None

    def note_moment(self) -> None:
        monitor = self.state.monitor
        if not monitor.compared:
            return
        if (
            len(self.history) > 1
            and self.history[-1].time - self.history[-2].time < SECONDS_BETWEEN_MOMENTS
        ):
            self.history.pop()
        self.history.append(
            Moment(
                time.time(), monitor.adapted_confidence, monitor.frozen_confidence, monitor.drift
            )
        )

    def stop_learning(self) -> None:
        for step in filter(None, (self.learning, self.spare_learning)):
            step.cancel()
        self.spare_learning = None
