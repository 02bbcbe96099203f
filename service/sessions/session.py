"""A session is one stream in memory: its lock, its state, and what the server keeps beside it."""

import asyncio
import secrets
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from m2a.models.model import Model
from m2a.results import Reading
from m2a.state.camera import TEST_PHOTOS
from m2a.state.monitor import Monitor
from m2a.state.stream import State
from m2a.watch.stats import Stats
from service.models.lineup import Pair
from service.monitoring.traffic import Traffic
from service.schemas import Choice, Mark, Moment
from service.sessions.current import Current
from service.sessions.ledger import Ledger
from service.sessions.review import Review
from service.silence import Pace
from service.storage.notes import Notes

MOMENTS, MARKS = 120, 20
SECONDS_BETWEEN_MOMENTS = 1


@dataclass(eq=False)
class Saving:
    """How a stream in memory stands to its saves in the store."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # around the stream's files
    writer: str = field(default_factory=lambda: secrets.token_hex(8))  # it signs this one's saves
    revision: int = 0  # the stored one that this state comes from
    stale: bool = True  # the store may hold a later revision
    provisional: bool = False  # begun without the store, and so never written to it
    unsaved: bool = False
    may_wait: bool = False  # for its next save, since only a label's feedback is unsaved
    is_refused: bool = False  # whether the store failed to take its last save
    saved_at: float = 0

    @property
    def at_risk(self) -> bool:
        """Whether this state exists nowhere else, and no other server has gone past it."""
        return self.unsaved and not self.stale

    @property
    def age(self) -> float:
        return time.time() - self.saved_at

    def note_change(self) -> None:
        self.unsaved, self.may_wait = True, False

    def is_due(self, seconds: float | None) -> bool:
        """Without a time between saves, any change is."""
        return self.unsaved and (seconds is None or (self.age >= seconds and not self.may_wait))


@dataclass(eq=False)
class Activity:
    """What a stream's camera has been doing, for the page and the metrics."""

    last_frame_at: float | None = None
    pace: Pace = field(default_factory=Pace)
    adapted: bool = False  # whether its camera sends frames to adapt to, even before a reset
    only_predicted: int = 0  # frames since the last of those
    reading: Reading | None = None  # of the last frame
    counted_recording: str = ""  # the key of the last one that the file of cameras has named
    answered: Counter[str] = field(default_factory=Counter)  # by class
    traffic: Traffic = field(default_factory=Traffic)
    history: deque[Moment] = field(default_factory=lambda: deque(maxlen=MOMENTS))
    marks: deque[Mark] = field(default_factory=lambda: deque(maxlen=MARKS))

    def is_from_camera(self, adapt: bool) -> bool:
        """A frame that is only predicted is a test photo, unless the stream gets no other."""
        return adapt or not self.adapted

    def note_request(self, frames: int, adapt: bool) -> None:
        now = time.time()
        self.only_predicted = 0 if adapt else self.only_predicted + frames
        is_silent = now - (self.last_frame_at or 0) > self.pace.allowed
        has_switched = is_silent and self.only_predicted > TEST_PHOTOS
        self.adapted = adapt or (self.adapted and not has_switched)
        if self.is_from_camera(adapt):
            self.last_frame_at = now
            self.pace.note(now)

    def note_moment(self, monitor: Monitor) -> None:
        if not monitor.compared:
            return
        history = self.history
        if len(history) > 1 and history[-1].time - history[-2].time < SECONDS_BETWEEN_MOMENTS:
            history.pop()
        confidences = monitor.adapted_confidence, monitor.frozen_confidence
        history.append(Moment(time.time(), *confidences, monitor.drift))

    def take_stored(self, notes: Notes) -> None:
        self.history, self.marks = deque(notes.history, MOMENTS), deque(notes.marks, MARKS)
        self.last_frame_at = max(self.last_frame_at or 0, notes.last_frame_at or 0) or None
        self.pace, self.counted_recording = Pace(notes.allowed_silence), notes.counted_recording


@dataclass(eq=False)
class Session:
    name: str
    pair: Pair
    current: Current
    exists: bool = False  # until then, the state is what the stream would start with
    trains_whole_model: bool = False  # or has just been allowed to
    chosen: set[str] = field(default_factory=set)  # its own settings; others follow the flags
    choice: Choice = field(default_factory=dict)  # the models that it has named

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # first come, first served
    users: int = 0  # requests and tasks that hold this session or wait for its lock
    replacements: int = 0  # those of them that will reset, restore or delete it
    in_use: bool = False  # whether the lock's holder has brought it up to date
    used_at: float = 0
    returning: bool = False  # whether it has had more than one request
    learning: asyncio.Task[Any] | None = None
    spare_learning: asyncio.Task[None] | None = None

    saving: Saving = field(default_factory=Saving)
    review: Review = field(default_factory=Review)
    ledger: Ledger = field(default_factory=Ledger)
    activity: Activity = field(default_factory=Activity)

    @property
    def model(self) -> Model:
        return self.pair.model

    @property
    def state(self) -> State:
        return self.current.state

    @property
    def stats(self) -> Stats:
        return self.current.stats()

    @property
    def memory_bytes(self) -> int:
        return self.current.memory_bytes() + self.review.memory_bytes + self.ledger.memory_bytes

    def glance(self) -> Notes:
        """What its saves note, but for the history."""
        at, allowed = self.activity.last_frame_at, self.activity.pace.allowed
        return Notes(at, self.current.summary(), (), allowed, sorted(self.chosen), self.choice)

    def update(self, current: Current) -> None:
        self.current, self.trains_whole_model = current, current.state.method.trains_whole_model

    def note_move(self, pair: Pair, current: Current) -> None:
        """To other models, or to the same ones after a reload."""
        was, self.pair = self.model.labelled_part.fingerprint, pair
        self.update(current)
        self.review.note_new_sight(has_own_labels=was == pair.model.labelled_part.fingerprint)
        if was != pair.model.labelled_part.fingerprint and self.exists:
            self.activity.marks.append(Mark(time.time(), "model"))
        if self.exists:
            self.saving.note_change()
            self.saving.saved_at = 0  # due at once

    def stop_learning(self) -> None:
        for step in filter(None, (self.learning, self.spare_learning)):
            step.cancel()
        self.spare_learning = None
