"""Keeping some of a stream's frames for review, once they have been answered."""

import random
from dataclasses import dataclass, replace

from m2a.media.framing import Framing
from m2a.pipeline import Answer
from m2a.review.sample import ReviewFrame
from m2a.review.screening import Draw, Kept, screen
from m2a.state.stream import State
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
        roi, max_pixels = answer.frames.framings[0].roi, self.sessions.options.max_pixels
        review, reviewing = session.review, self.sessions.reviewing
        chance, keys = review.sample.screening_chance, (random.random() for _ in uploads)
        draws = [Draw(row, new_id(session.name), k) for row, k in enumerate(keys) if k < chance]
        if not (draws and (room := await reviewing.room_to_sample(session))):
            return
        work = screen(state, answer, draws, review.sample, room, review.frame_bytes)
        sample, kept = await self.worker.do(work, Priority.LEARN, session.name, len(draws))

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
        reviewing.keep(session, sample)
