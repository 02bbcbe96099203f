"""Changes to a stream's review. The caller holds the session's lock, unless it is said not to.

An operator's change is in the store before it is in the session, so a failure changes nothing.
`Sessions.saving_label` has the index follow, once the stream has learned from it.
"""

import time
from contextlib import suppress

from m2a.review.sample import ReviewFrame, Room, Sample
from service.config import MB
from service.errors import StoreError
from service.monitoring.logs import log
from service.notices import warn
from service.sessions.persistence import Persistence
from service.sessions.session import Session
from service.storage.review_files import ReviewFiles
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
        self.reviews = persistence.reviews
        self._is_measured = False

    def room(self, session: Session) -> Room:
        return Room(session.state.settings.review_frames, self._rooms([session])[session])

    def is_short_of_room(self, session: Session) -> bool:
        """Whether the stream keeps fewer frames than it is set to, for want of room."""
        room, sample = self.room(session), session.review.sample
        sampled = sum(not frame.displaced for frame in sample.frames)
        return sampled < room.frames and sample.bytes + session.review.frame_bytes > room.bytes

    def why_stopped(self, session: Session, room: Room | None = None) -> str:
        """Empty unless a stream that is set to keep frames can keep no new one."""
        if not session.state.settings.review_frames:
            return ""
        if session.saving.provisional or session.saving.is_refused:
            return NO_STORE
        least = session.review.sample.staying_bytes + session.review.frame_bytes
        return NO_ROOM if least > (room or self.room(session)).bytes else ""

    async def room_to_sample(self, session: Session) -> Room | None:
        """None while it can keep no new frame."""
        if not (self._is_measured or session.saving.provisional):
            with suppress(StoreError):
                await self.measure()
        room = self.room(session)
        self.keep(session, session.review.sample, room)
        reason = self.why_stopped(session, room)
        if reason and reason != session.review.logged_stop:
            log.warning("sampling stopped", extra={"stream": session.name, "reason": reason})
        session.review.logged_stop = reason
        return room if self._is_measured and not reason else None

    def keep(self, session: Session, sample: Sample, room: Room | None = None) -> None:
        """Make a sample the stream's own, within its room."""
        sample = sample.within(room or self.room(session))
        if sample != session.review.sample:
            session.review.resample(sample)
            session.saving.note_change()
        session.review.is_sampled = session.state.settings.review_frames > 0

    async def label(self, session: Session, frame: ReviewFrame, footage: Footage) -> ReviewFrame:
        async with session.saving.lock:
            frame = await self.persistence.call_store("save", self.reviews.label, frame, footage)
            session.review.note_labelled(frame)
            if frame.label is None and not session.state.settings.review_frames:
                session.review.change(session.review.sample.without(frame.id))
        return frame

    async def delete(self, session: Session, id: str | None = None) -> None:
        """One frame, or all. Nothing has to be written, so it works on a full disk."""
        async with session.saving.lock:
            arguments = session.name, id
            if not await self.persistence.call_store("delete", self.reviews.delete, *arguments):
                warn(NOT_REMOVED)
            session.review.note_deleted(id)

    async def look_for_changes(self, name: str, *, by_index: bool = False) -> None:
        """By another server. It needs no lock, so that a page's polls hold up no camera.

        Going `by_index` spares a listing, and misses only a change whose index couldn't be written.
        """
        session, call = self.in_memory.get(name), self.persistence.call_store
        if not session or self.persistence.is_resting:
            return
        if session.review.sample.frames or session.state.settings.review_frames:
            with suppress(StoreError):
                revision = session.review.revision
                if not (by_index and await call("list", self.reviews.is_newest, name, revision)):
                    files = await call("list", self.reviews.of, name)
                    session.review.is_behind |= files.listing != session.review.listing

    async def may_label_unlisted(self, session: Session, id: str) -> bool:
        """Whether the store, without being listed, shows that the frame can take a label.

        That misses another server's labels until their index is written. The next save finds them.
        """
        review, call = session.review, self.persistence.call_store
        if session.saving.provisional or not (frame := review.sample.find(id)):
            return False
        return await call("list", self.reviews.is_unchanged, frame, review.revision)

    async def measure(self) -> dict[str, ReviewFiles]:
        """Of all streams, so it needs no lock."""
        started = time.time()
        found = await self.persistence.call_store("list", self.reviews.of_all)
        listed = {name: (files.bytes, started) for name, files in found.items()}
        saved_since = {n: s for n, s in self.persistence.review_bytes.items() if s[1] > started}
        self.persistence.review_bytes, self._is_measured = listed | saved_since, True
        return found

    async def share_room(self) -> None:
        """Idle streams give up unlabelled frames to those that have less. Nobody has their lock."""
        for session, most_bytes in self._rooms(self._sampled()).items():
            before, is_here = session.review.sample, self.in_memory.get(session.name) is session
            if before.bytes > most_bytes and is_here and not session.users:
                self.keep(session, before)
                if session.review.sample is not before:
                    async with session.saving.lock:
                        await self.persistence.save_review(session)

    def _sampled(self) -> list[Session]:
        return [session for session in self.in_memory.values() if session.review.is_sampled]

    def _rooms(self, asking: list[Session]) -> dict[Session, float]:
        """A stream takes what is free, but leaves the others what they want of an equal share."""
        sessions = {*asking, *self._sampled()}
        limit = self.persistence.options.review_mb * MB
        share = limit / max(len(sessions), 1)
        stored = {name: size for name, (size, _) in self.persistence.review_bytes.items()}
        used = {s: max(s.review.sample.bytes, stored.pop(s.name, 0)) for s in sessions}
        claimed = {s: max(used[s], min(_wanted_bytes(s), share)) for s in sessions}
        left = limit - sum(stored.values())  # by the streams that aren't sampled here
        free, unclaimed = left - sum(used.values()), left - sum(claimed.values())
        return {s: min(free + used[s], max(share, unclaimed + claimed[s])) for s in asking}


def _wanted_bytes(session: Session) -> int:
    review = session.review
    return review.sample.staying_bytes + session.state.settings.review_frames * review.frame_bytes
