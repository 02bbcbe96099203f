"""Teaching a stream its review's labels, and asking for more. The caller holds the session's lock.

The labels are the record, and the stream's memory catches up with them. So the same work follows a
new label, a crash before a save, another server's label and a change of model.
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from m2a.errors import ImageError
from m2a.guard.policy import serves_adapted
from m2a.labelling import glimpse
from m2a.media import read_image
from m2a.models.model import Model
from m2a.models.preprocessing import Seen
from m2a.results import Reading
from m2a.review.questions import question_of
from m2a.review.sample import ReviewFrame
from m2a.review.teaching import Lessons, answers_now, example_key, with_answers
from m2a.settings import Settings
from m2a.teaching.asking import by_worth
from m2a.teaching.glimpses import Glimpses
from service.errors import StoreError
from service.runtime.host import Host
from service.runtime.scheduler import Priority
from service.sessions.registry import Sessions
from service.sessions.session import Session
from service.storage.reviews import Footage

AT_ONCE = 64  # kept frames that one request waits for the model to see again; the rest follow
BATCH = 16


@dataclass(frozen=True)
class Teacher:
    sessions: Sessions
    host: Host

    async def catch_up(self, session: Session, deleted: Collection[str] = ()) -> None:
        """`deleted` are the ids of frames that have gone, with their labels."""
        review, part = session.review, session.state.labelled_part
        review.note_serving(serves_adapted(part))
        is_due = deleted or (review.sample.frames and review.taught != _taught_by(session))
        if not (is_due and part.memory.model.task.is_teachable):
            return
        arguments = question_of(session.state), review.sample, part.memory, review.stale
        lessons = await asyncio.to_thread(Lessons.of, *arguments)
        lessons.withdrawn.extend(map(example_key, deleted))
        wanted = lessons.frames_to_see(review.sample, part.memory)
        is_complete = await self.see_again(session, wanted)
        memory = await asyncio.to_thread(lessons.taught_to, part.memory, review.glimpses)
        review.stale -= review.glimpses.keys()
        if memory is not part.memory:
            await self.sessions.install(session, session.state.with_memory(memory))
        answers = self.answers(session, review.sample.labelled)
        if (sample := with_answers(review.sample, answers)) is not review.sample:
            review.change(sample)
            session.saving.note_change()
        review.waiting, review.taught = lessons.waiting, _taught_by(session) if is_complete else ()

    async def ask(self, session: Session) -> list[ReviewFrame]:
        """The unlabelled frames, with the one that would teach most first."""
        review = session.review
        concerns = question_of(session.state).concerns
        unlabelled = (f for f in review.sample.frames if f.label is None)
        frames = sorted((f for f in unlabelled if concerns(f.served)), key=lambda f: f.id)
        if not (memory := session.state.labelled_part.memory).model.task.is_teachable:
            return frames
        await self.see_again(session, frames)
        # Ties go against the sample's order, so that a label tells which list it came from.
        known = [frame for frame in reversed(frames) if frame.id in review.glimpses]
        pool = Glimpses.empty(memory.model).joined([review.glimpses[f.id] for f in known])
        order = await asyncio.to_thread(by_worth, memory, pool)
        return [known[row] for row in order] + [f for f in frames if f.id not in review.glimpses]

    def answers(self, session: Session, frames: Sequence[ReviewFrame]) -> dict[str, Reading]:
        """Where labels have a say in them."""
        part = session.state.labelled_part
        if not part.settings.teaches:
            return {}
        threshold = part.settings.reporting(part.memory.model).threshold
        return answers_now(part.memory, frames, session.review.glimpses, threshold)

    def leave_labels_out(self, session: Session, *, until: float | None = None) -> None:
        """Kept labels from before then, or now, aren't taught to this model again."""
        review, model = session.review, session.state.labelled_part.memory.model
        review.glimpses = {}  # which may be of weights that are gone
        if review.sample.labelled:
            times = review.sample.forgotten_at | {model.fingerprint: until or time.time()}
            review.sample, review.taught = replace(review.sample, forgotten_at=times), ()
            session.saving.note_change()

    async def see_again(self, session: Session, frames: Sequence[ReviewFrame]) -> bool:
        """Those whose glimpses aren't in memory, as after a restart. False if some are left."""
        review, part = session.review, session.state.labelled_part
        model, seen = part.memory.model, dict[str, Seen]()
        settled = review.glimpses.keys() | review.unreadable
        lacking = [frame for frame in frames if frame.id not in settled]
        if lacking and self.sessions.persistence.is_resting:
            return False

        def see(frame: ReviewFrame) -> Seen:
            footage = review.footage.get(frame.id) or self.sessions.persistence.reviews.read(frame)
            return as_seen(model, frame, footage, part.settings)

        with suppress(StoreError):
            for frame in lacking[:AT_ONCE]:
                try:
                    seen[frame.id] = await self.sessions.persistence.call_store("load", see, frame)
                except ImageError:
                    review.unreadable.add(frame.id)
        for start in range(0, len(seen), BATCH):
            ids = list(seen)[start : start + BATCH]
            batch = model.preprocessing.batch([seen[id] for id in ids], [time.time()] * len(ids))
            work = glimpse(part, batch)
            found = await self.host.run(model, work, Priority.ANSWER, session.name, len(ids))
            review.glimpses |= {id: found[[row]] for row, id in enumerate(ids)}
        return all(f.id in review.glimpses or f.id in review.unreadable for f in lacking)


def as_seen(model: Model, frame: ReviewFrame, footage: Footage, settings: Settings) -> Seen:
    """A kept region or a track's crop isn't cropped again."""
    is_whole = frame.track is None and settings.roi is None
    return model.preprocessing.see(read_image(footage.image, frame.id), None, crop=is_whole)


def _taught_by(session: Session) -> tuple[object, ...]:
    """All that the review's answers depend on, beside its labels."""
    part = session.state.labelled_part
    return part.memory.fit, part.settings.teaches, part.settings.threshold, part.memory.own_classes
