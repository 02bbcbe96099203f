"""Keeping some of a stream's frames for review, once they have been answered."""

import random
import secrets
from dataclasses import dataclass, replace

from torch import Tensor

from m2a.media.framing import Framing
from m2a.pipeline import Answer
from m2a.review.screening import Draw, screen
from m2a.state.stream import State
from service.footage.frames import Upload
from service.footage.pictures import ImageFormat, drawn_answer, encode, picture, picture_cost
from service.runtime.decoders import Decoders
from service.runtime.scheduler import Priority
from service.runtime.worker import Worker
from service.schemas import ReviewAnswers
from service.sessions.registry import Sessions
from service.sessions.session import Session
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
        review = session.review
        chance, keys = review.sample.screening_chance, (random.random() for _ in uploads)
        draws = [Draw(row, _new_id(session), key) for row, key in enumerate(keys) if key < chance]
        reviewing = self.sessions.reviewing
        if not (draws and await reviewing.may_sample(session)):
            return
        room = reviewing.room(session)
        work = screen(state, answer, draws, review.sample, room, review.frame_bytes)
        sample, kept = await self.worker.do(work, Priority.LEARN, session.name, len(draws))

        def cost(each: tuple[Draw, Tensor]) -> int:
            return picture_cost(uploads[each[0].row], roi, max_pixels)

        def record(each: tuple[Draw, Tensor]) -> tuple[ImageFormat, Footage]:
            draw, frozen_logits = each
            image = picture(uploads[draw.row], roi, max_pixels)
            served, frozen = (
                drawn_answer(answer, logits, Framing(image.size, roi=roi), TOP_K)
                for logits in (answer.logits[draw.row], frozen_logits)
            )
            answers = ReviewAnswers(size=image.size, served=served, frozen=frozen)
            image_format, content = encode(image)
            return image_format, Footage(
                content, answers.model_dump_json(exclude_none=True).encode()
            )

        recorded = await self.decoders.map(session.name, kept, cost, record)
        for (draw, _), (image_format, footage) in zip(kept, recorded, strict=True):
            if frame := sample.find(draw.id):
                review.encoded_bytes = footage.size + RECORD_BYTES
                sized = replace(frame, image_format=image_format, bytes=review.encoded_bytes)
                sample, review.footage[draw.id] = sample.with_frame(sized), footage
        reviewing.keep(session, sample)


def stream_of(id: str) -> str:
    return id.rpartition("-")[0]


def _new_id(session: Session) -> str:
    """Random, so that a list in order of id is in no order that could bias its first labels."""
    return f"{session.name}-{secrets.token_hex(8)}"
