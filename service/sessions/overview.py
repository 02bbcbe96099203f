"""Each stream's status and accuracy, whether it is in this server's memory or only in the store."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from m2a.models.model import Model
from m2a.review.accuracy import Accuracy
from m2a.review.labels import accuracy_of
from m2a.review.questions import question_for
from m2a.review.sample import Sample
from service.errors import StoreError
from service.schemas import Choice, StreamSummary
from service.sessions.persistence import Persistence
from service.sessions.session import Session
from service.site.connection import CameraInfo
from service.status import Status, Summary
from service.storage.base import Item
from service.storage.listing import Listing
from service.storage.notes import Notes
from service.storage.review_files import ReviewFiles

READERS = 4  # half of the store's threads, so that requests still find one


async def a_few_at_once(
    work: Callable[[str], Awaitable[None]], names: Iterable[str], count: int
) -> None:
    """There may be too many streams for a task each."""
    waiting = iter(names)

    async def take_turns() -> None:
        for name in waiting:
            await work(name)

    await asyncio.gather(*(take_turns() for _ in range(count)))


def accuracy_on(model: Model, sample: Sample) -> Accuracy | None:
    return accuracy_of(question_for(model), sample.frames)[0]


class Overview:
    def __init__(self, in_memory: dict[str, Session], persistence: Persistence) -> None:
        self.in_memory, self.persistence = in_memory, persistence
        # Of streams that aren't in memory, each with a record of the files that it was read from.
        self._notes: dict[str, Notes] = {}
        self._noted: dict[str, list[Item]] = {}
        self.accuracies: dict[str, Accuracy | None] = {}
        self._measured: dict[str, int] = {}
        self._reading = asyncio.Lock()
        self.cameras: dict[str, CameraInfo] = {}  # of the server's own file

    def rows(self, changed: Mapping[str, float]) -> list[StreamSummary]:
        """Any thread may ask."""
        return [self._row(name, at) for name, at in list(changed.items())]

    def status(self, name: str, notes: Notes, changed_at: float) -> Status:
        if reason := self.persistence.lineup.lacks(self.choice(name)):
            advice = (
                f"Its frames are refused. Start the server with its model, or set one: {reason}."
            )
            return Status.of("silent", advice, "Model missing")
        arguments = notes.last_frame_at, changed_at, notes.allowed_silence, self.cameras.get(name)
        return (notes.summary or Summary()).at_present(*arguments)

    def choice(self, name: str) -> Choice:
        """As far as that is known."""
        known = self.in_memory.get(name) or self._notes.get(name) or Notes()
        return self.persistence.lineup.choice_for(name, known.choice)

    def reread(self) -> None:
        """Stored streams' statuses and accuracies, after a change of model."""
        self._noted, self._measured = {name: [] for name in self._noted}, {}

    def remember(self, session: Session) -> None:
        """For a session that leaves memory."""
        self._notes[session.name] = session.glance()
        self._noted.pop(session.name, None)
        self.accuracies[session.name] = accuracy_on(session.model, session.review.sample)

    def forget(self, name: str) -> None:
        for known in (self._notes, self._noted, self.accuracies):
            known.pop(name, None)

    async def read_accuracies(self, reviews: Mapping[str, ReviewFiles]) -> None:
        """Where labels have changed."""
        persistence = self.persistence

        def read(name: str) -> Accuracy | None:
            saves, model_for = persistence.saves, persistence.lineup.model_for(name)
            is_several = len(persistence.lineup.models) > 1
            choice = saves.peek(saves.of(name), model_for)[1].choice if is_several else {}
            return accuracy_on(model_for(choice), persistence.reviews.load(name))

        async def measure(name: str) -> None:
            signature = reviews[name].signature
            is_known = name in self.in_memory or self._measured.get(name) == signature
            if not (is_known or persistence.is_resting):
                with suppress(StoreError):
                    self.accuracies[name] = await persistence.call_store("list", read, name)
                    self._measured[name] = signature

        self.accuracies = {name: a for name, a in self.accuracies.items() if name in reviews}
        self._measured = {name: s for name, s in self._measured.items() if name in reviews}
        await a_few_at_once(measure, reviews, READERS)

    async def read_notes(self, listings: Mapping[str, Listing]) -> None:
        """Read the headers of the saves that are new, for streams that aren't in memory."""
        call, saves = self.persistence.call_store, self.persistence.saves
        model_for = self.persistence.lineup.model_for
        newest = {name: listing.live for name, listing in listings.items() if listing.live}

        async def read(name: str) -> None:
            session = self.in_memory.get(name)
            if not (session and session.exists) and self._noted.get(name) != newest[name]:
                notes = await call("list", saves.glance, listings[name], model_for(name))
                self._notes[name], self._noted[name] = (
                    replace(notes, history=(), marks=()),
                    newest[name],
                )

        async with self._reading:
            for name in self._noted.keys() - newest.keys():
                del self._notes[name], self._noted[name]
            await a_few_at_once(read, newest, READERS)

    def _row(self, name: str, changed_at: float) -> StreamSummary:
        session, changed = self.in_memory.get(name), datetime.fromtimestamp(changed_at, UTC)
        notes = session.glance() if session and session.exists else self._notes.get(name)
        if name in self.cameras:
            notes = notes or Notes(summary=Summary())
        if not (notes and notes.summary):
            return StreamSummary(stream=name, changed=changed)
        at = notes.last_frame_at
        return StreamSummary(
            stream=name,
            changed=changed,
            last_frame=datetime.fromtimestamp(at, UTC) if at else None,
            model=self.persistence.lineup.names(self.choice(name))["model"],
            camera=self.cameras.get(name),
            **vars(notes.summary) | vars(self.status(name, notes, changed_at)),
        )
