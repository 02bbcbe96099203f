"""Changes to a stream's review. The caller holds the session's lock, unless it is said not to.

An operator's change is in the store before it is in the session, so a failure changes nothing.
"""

import time
from contextlib import suppress
from dataclasses import replace

from m2a.review.sample import ReviewFrame, Room, Sample
from service.errors import StoreError
from service.monitoring.logs import log
from service.notices import warn
from service.sessions.persistence import Persistence
from service.sessions.review_space import Need
from service.sessions.session import Session
from service.storage.review_files import ReviewFiles
from service.storage.review_records import RECORD_BYTES
from service.storage.reviews import Footage

NO_ROOM = (
    "Sampling has stopped, since the server's room for review is full. Labelled frames stay. "
    "Export and delete some, of any stream, or raise --review-mb."
)
NO_STORE = "Sampling has stopped, since the store is full or failing. Labelled frames stay."
NOT_REMOVED = "the frames are forgotten, but their files stay, since the store won't remove them"


class Reviewing:
    def __init__(self, in_memory: dict[str, Session], persistence: Persistence) -> None:
        self.in_memory, self.persistence = in_memory, persistence
        self.space, self.reviews = persistence.review_space, persistence.reviews

    def room(self, session: Session) -> Room:
        most_bytes = self.space.rooms({session.name: _need(session)})[session.name]
        return Room(session.state.settings.review_frames, most_bytes)

    def is_short_of_room(self, session: Session) -> bool:
        """Whether the stream keeps fewer frames than it is set to, for want of room."""
        room, review = self.room(session), session.review
        sampled = sum(not frame.displaced for frame in review.frames)
        return sampled < room.frames and review.bytes + frame_bytes(session) > room.bytes

    def why_stopped(self, session: Session) -> str:
        """Empty unless a stream that is set to keep frames can keep no new one."""
        if not session.state.settings.review_frames:
            return ""
        if session.provisional or session.is_refused:
            return NO_STORE
        least = session.review.staying_bytes + frame_bytes(session)
        return NO_ROOM if least > self.room(session).bytes else ""

    async def may_sample(self, session: Session) -> bool:
        if not (self.space.is_measured or session.provisional):
            with suppress(StoreError):
                await self.measure()
        self.keep(session, session.review)
        reason = self.why_stopped(session)
        if reason and reason != session.logged_stop:
            log.warning("sampling stopped", extra={"stream": session.name, "reason": reason})
        session.logged_stop = reason
        return self.space.is_measured and not reason

    def keep(self, session: Session, sample: Sample) -> None:
        """Make a sample the stream's own, within its room."""
        sample = sample.within(self.room(session))
        if sample != session.review:
            shown = session.on_screen and session.review.find(session.on_screen[0].id)
            if session.on_screen and shown and not sample.find(shown.id):
                session.replaced = replace(shown, displaced=True), session.on_screen[1]
            session.change_review(sample)
            session.unsaved, session.may_wait = True, False
        self._note_need(session)

    async def label(self, session: Session, frame: ReviewFrame, footage: Footage) -> ReviewFrame:
        async with session.storing:
            arguments = session.name, frame, footage
            frame = await self.persistence.call_store("save", self.reviews.label, *arguments)
            session.saved_review = session.saved_review.with_frame(frame)
            session.footage.pop(frame.id, None)
            if session.replaced and session.replaced[0].id == frame.id:
                session.replaced = None
            review = session.review.with_frame(frame)
            is_wanted = frame.label is not None or session.state.settings.review_frames
            await self._commit(session, review if is_wanted else review.without(frame.id))
        return frame

    async def delete(self, session: Session, id: str | None = None) -> None:
        """One frame, or all. Nothing has to be written, so it works on a full disk."""

        def left(sample: Sample) -> Sample:
            return sample.without(id) if id else replace(sample, frames=(), cleared_at=time.time())

        async with session.storing:
            arguments = session.name, id
            if not await self.persistence.call_store("delete", self.reviews.delete, *arguments):
                warn(NOT_REMOVED)
            session.saved_review = left(session.saved_review)
            session.on_screen = session.replaced = None
            await self._commit(session, left(session.review))

    async def look_for_changes(self, name: str) -> None:
        """By another server. It needs no lock, so that a page's polls hold up no camera."""
        session = self.in_memory.get(name)
        is_reviewed = session and (session.review.frames or session.state.settings.review_frames)
        if session and is_reviewed and not self.persistence.is_resting:
            with suppress(StoreError):
                files = await self.persistence.call_store("list", self.reviews.of, name)
                session.review_is_behind |= files.listing != session.review_listing

    async def measure(self) -> dict[str, ReviewFiles]:
        """Of all streams, so it needs no lock."""
        started = time.time()
        found = await self.persistence.call_store("list", self.reviews.of_all)
        sizes = {name: files.bytes for name, files in found.items()}
        self.space.note_listed(sizes, started, self.in_memory)
        return found

    async def share_room(self) -> None:
        """Idle streams give up unlabelled frames to those that have less. Nobody has their lock."""
        for name, most_bytes in self.space.rooms(self.space.needs).items():
            session, need = self.in_memory.get(name), self.space.needs.get(name)
            if session and need and need.held > most_bytes and not session.users:
                before = session.review
                self.keep(session, before)
                if session.review is not before:
                    async with session.storing:
                        await self.persistence.save_review(session)

    async def _commit(self, session: Session, sample: Sample) -> None:
        """The index follows at once, without the stream's own save, which may be large."""
        session.change_review(sample)
        self._note_need(session)
        await self.persistence.save_review(session)

    def _note_need(self, session: Session) -> None:
        if session.state.settings.review_frames:
            self.space.needs[session.name] = _need(session)
        else:
            self.space.needs.pop(session.name, None)


def frame_bytes(session: Session) -> int:
    """What its next frame is likely to take."""
    frames = session.review.frames
    return session.frame_bytes or (frames[-1].bytes if frames else RECORD_BYTES)


def _need(session: Session) -> Need:
    review, sampled = session.review, session.state.settings.review_frames * frame_bytes(session)
    return Need(review.bytes, review.staying_bytes + sampled)
