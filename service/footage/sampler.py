"""Keeping some of a stream's frames for review, once they have been answered."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace

from m2a.answer import Answer
from m2a.media.framing import Framing
from m2a.naming.names import names_of
from m2a.naming.votes import Vote, mean_of
from m2a.review.labels import with_classes
from m2a.review.questions import question_of
from m2a.review.sample import ReviewFrame
from m2a.review.screening import Draw, Kept, screen
from m2a.state.stream import State
from m2a.teaching.glimpses import Glimpses
from service.footage.frames import Upload, drawn_answer, encode
from service.runtime.decoders import Decoders
from service.runtime.scheduler import Priority
from service.runtime.worker import Worker
from service.schemas import ReviewAnswers
from service.sessions.registry import Sessions
from service.sessions.session import Session
from service.storage.review_files import new_id
from service.storage.review_records import RECORD_BYTES
from service.storage.reviews import Footage

TOP_K = 5


@dataclass(frozen=True)
class Sampler:
    sessions: Sessions
    worker: Worker
    decoders: Decoders

    async def offer(
        self, session: Session, state: State, uploads: list[Upload], answer: Answer
    ) -> None:
        """`state` is the one that answered. The caller holds the session's lock."""
        if not state.settings.review_frames or len(uploads) < len(answer.frames):
            return
        if not state.classifier:
            rows = {row: (new_id(session.name), None) for row in range(len(uploads))}
            await self._offer(session, state, uploads, answer, rows)
            return
        ids = {n: f"{session.name}-{vote.key:012x}" for n, vote in answer.votes.items()}
        for found, images, tracks in answer.cropped:
            new = {r: (ids[n], n) for r, n in tracks.items() if not session.review.find(ids[n])}
            crops = [Upload("a crop", image) for image in images]
            await self._offer(session, state.classifier, crops, found, new)
        self._follow_votes(session, state.classifier, {ids[n]: v for n, v in answer.votes.items()})

    def _follow_votes(self, session: Session, state: State, votes: Mapping[str, Vote]) -> None:
        """A crop stands for its track, so its answer is the name that all crops have voted for."""
        review, memory, question = session.review, state.memory, question_of(state)
        for frame in [f for f in review.sample.frames if f.id in votes and f.label is None]:
            vote = {0: votes[frame.id]}
            review.glimpses[frame.id] = Glimpses.of(memory.model, mean_of([vote[0]]))
            frame = replace(frame, served=names_of(memory, vote, state.settings.teaches)[0][0])
            if memory.fit:
                frame = replace(frame, untaught=names_of(memory, vote, teaches=False)[0][0])
            sample = review.sample.with_frame(with_classes(question, frame))
            self.sessions.reviewing.keep(session, sample)

    async def _offer(
        self,
        session: Session,
        state: State,
        uploads: list[Upload],
        answer: Answer,
        rows: Mapping[int, tuple[str, int | None]],
    ) -> None:
        """`rows` has the id and the track of each frame that may be kept."""
        roi, max_pixels = answer.frames.framings[0].roi, self.sessions.options.max_pixels
        review, reviewing = session.review, self.sessions.reviewing
        drawn = (Draw(row, id, random.random(), track) for row, (id, track) in rows.items())
        draws = [draw for draw in drawn if draw.key < review.sample.screening_chance]
        if not (draws and (room := await reviewing.room_to_sample(session))):
            return
        work = screen(state, answer, draws, review.sample, room, review.frame_bytes)
        sample, kept = await self.worker.do(
            answer.model, work, Priority.LEARN, session.name, len(draws)
        )

        def cost(each: Kept) -> int:
            return uploads[each.row].picture_cost(max_pixels, roi)

        def record(each: Kept) -> tuple[ReviewFrame, Footage]:
            image = uploads[each.row].picture(max_pixels, roi)
            served, frozen = (
                drawn_answer(answer, each.row, logits, Framing(image.size, roi=roi), TOP_K)
                for logits in (answer.logits[each.row], each.frozen_logits)
            )
            answers = ReviewAnswers(size=image.size, served=served, frozen=frozen)
            image_format, content = encode(image)
            footage = Footage(content, answers.model_dump_json(exclude_none=True).encode())
            size = footage.size + RECORD_BYTES
            return replace(each.frame, image_format=image_format, bytes=size), footage

        for frame, footage in await self.decoders.map(session.name, kept, cost, record):
            review.footage[frame.id], review.encoded_bytes = footage, frame.bytes
            sample = sample.with_frame(frame)
        if answer.model.task.is_teachable:
            for each in kept:
                output = answer.untaught_output[[each.row]]
                review.glimpses[each.frame.id] = Glimpses.of(answer.model, output)
        reviewing.keep(session, sample)
