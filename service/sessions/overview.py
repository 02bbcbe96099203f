"""Each stream's status and accuracy, whether it is in this server's memory or only in the store."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from m2a.review.accuracy import Accuracy
from m2a.review.classes import accuracy_of
from m2a.review.questions import question_for
from m2a.review.sample import Sample
from service.errors import StoreError
from service.sessions.persistence import Persistence
from service.sessions.session import Session
from service.status import Status, Summary
from service.storage.listing import Listing
from service.storage.review_files import ReviewFiles

READERS = 4  # half of the store's threads, so that requests still find one


@dataclass(frozen=True)
class Glance:
    summary: Summary
    last_frame_at: float | None
    save: tuple[str, float] | None = None  # the key and time of the file that it was read from


@dataclass(frozen=True)
class Row:
    name: str
    summary: Summary
    status: Status
    last_frame_at: float | None
    changed_at: float


async def a_few_at_once(
    work: Callable[[str], Awaitable[None]], names: Iterable[str], count: int
) -> None:
    """There may be too many streams for a task each."""
    waiting = iter(names)

    async def take_turns() -> None:
        for name in waiting:
            await work(name)

    await asyncio.gather(*(take_turns() for _ in range(count)))


class Overview:
    def __init__(self, in_memory: dict[str, Session], persistence: Persistence) -> None:
        self.in_memory, self.persistence = in_memory, persistence
        self._glances: dict[str, Glance] = {}
        self._reading = asyncio.Lock()
        self.accuracies: dict[str, Accuracy | None] = {}  # of streams that aren't in memory
        self._measured: dict[str, int] = {}  # the signatures of the files that those are from

    def rows(self, changed: Mapping[str, float]) -> list[Row]:
        """Any thread may ask. A stream whose save couldn't be read yet has no row."""
        rows = (self.row(name, at) for name, at in list(changed.items()))
        return [row for row in rows if row]

    def row(self, name: str, changed_at: float) -> Row | None:
        session = self.in_memory.get(name)
        glance = self._glance(session) if session and session.exists else self._glances.get(name)
        if not glance:
            return None
        status = glance.summary.at_present(glance.last_frame_at, changed_at)
        return Row(name, glance.summary, status, glance.last_frame_at, changed_at)

    def accuracy(self, sample: Sample) -> Accuracy | None:
        return accuracy_of(question_for(self.persistence.model), sample.frames)[0]

    def remember(self, session: Session) -> None:
        """For a session that leaves memory."""
        self._glances[session.name] = self._glance(session)
        self.accuracies[session.name] = self.accuracy(session.review.sample)

    async def read_accuracies(self, reviews: Mapping[str, ReviewFiles]) -> None:
        """Where labels have changed."""
        persistence = self.persistence

        def read(name: str) -> Accuracy | None:
            return self.accuracy(persistence.reviews.load(name))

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

    async def read(self, listings: Mapping[str, Listing]) -> None:
        """Read the headers of the saves that are new, for streams that aren't in memory."""

        async def read_header(name: str) -> None:
            session, known = self.in_memory.get(name), self._glances.get(name)
            newest = listings[name].live[0]
            save = newest.key, newest.modified
            if not (session and session.exists) and not (known and known.save == save):
                self._glances[name] = Glance(*await self.persistence.glance(listings[name]), save)

        async with self._reading:
            live = [name for name, listing in listings.items() if listing.live]
            for name in self._glances.keys() - live:
                if self._glances[name].save:  # else it left memory after the listing
                    del self._glances[name]
            await a_few_at_once(read_header, live, READERS)

    def forget(self, name: str) -> None:
        self._glances.pop(name, None)
        self.accuracies.pop(name, None)

    def _glance(self, session: Session) -> Glance:
        return Glance(session.current.summary(), session.activity.last_frame_at)
