"""Routes for labelling the frames that are kept for review."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from m2a.cli import STREAM_NAME
from m2a.review.labels import renamed, with_label
from m2a.review.questions import question_of
from m2a.review.sample import ReviewFrame
from m2a.review.teaching import example_key, suspects, was_asked_for
from service.errors import Refusal, StoreError
from service.monitoring.logs import request_fields
from service.routes.parameters import Ready, StreamName, Teach, names_a_stream
from service.routes.streams import NOT_KEPT, require
from service.runtime.engine import Engine
from service.schemas import Deleted, Label, ReviewAnswers, ReviewPage, ReviewSummary
from service.sessions.registry import LARGE_REVIEW
from service.sessions.session import Session
from service.storage.review_files import stream_of
from service.storage.reviews import Footage

router = APIRouter(tags=["review"])
IMAGE = {"content": {"image/*": {"schema": {"type": "string", "format": "binary"}}}}


async def _frame_id(request: Request, id: Annotated[str, Path()], stream: StreamName) -> str:
    """An id names its stream, but a proxy routes by the query alone."""
    routed = names_a_stream(request) or "x-routed-by-stream" in request.headers
    if not re.fullmatch(STREAM_NAME, stream_of(id)):
        raise _missing(id)
    request_fields.get()["stream"] = stream_of(id)
    if routed and stream_of(id) != stream:
        raise Refusal(404, f"{id} is no frame of {stream}; give stream={stream_of(id)}")
    return id


FrameId = Annotated[str, Depends(_frame_id)]


@router.get("/review")
async def list_frames(
    engine: Ready,
    stream: StreamName,
    labelled: Annotated[
        bool | None, Query(description="only those with a label, or without")
    ] = None,
    after: Annotated[str, Query(description="the `next` of the page before")] = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    purpose: Annotated[
        Literal["teaching"] | None,
        Query(alias="for", description="the unlabelled frames, by how much a label would teach"),
    ] = None,
) -> ReviewPage:
    """In a random order that stays the same. Label them in that order, and stop at any time."""
    if purpose and (labelled or after):
        raise Refusal(400, "for=teaching is one page of unlabelled frames; raise `limit` for more")
    reviewing = engine.sessions.reviewing
    await reviewing.look_for_changes(stream)
    async with engine.sessions.locked(stream) as session:
        require(session)
        await engine.teacher.catch_up(session)
        sample = session.review.sample
        if purpose:
            frames = (await engine.teacher.ask(session))[:limit]
            session.review.asked = [f.id for f in frames if f.id in session.review.glimpses]
        else:
            wanted = (f for f in sample.frames if labelled in (None, f.label is not None))
            frames = sorted((f for f in wanted if f.id > after), key=lambda frame: frame.id)
            if session.state.labelled_part.memory.fit:
                await engine.teacher.see_again(session, [f for f in frames[:limit] if not f.label])
        return ReviewPage(
            frames=_summaries(engine, session, frames[:limit]),
            next=frames[limit - 1].id if len(frames) > limit else None,
            total=len(sample.frames),
            labelled=len(sample.labelled),
            limited=reviewing.is_short_of_room(session),
        )


@router.delete("/review")
async def delete_frames(engine: Ready, stream: StreamName) -> Deleted:
    """Forget all of the stream's frames for review, their labels, and what those have taught."""
    async with engine.sessions.locked(stream, recheck=True) as session:
        require(session)
        if session.exists:
            ids = [frame.id for frame in session.review.sample.labelled]
            async with engine.sessions.saving_label(session):
                await engine.sessions.reviewing.delete(session)
                await engine.teacher.catch_up(session, deleted=ids)
    return Deleted(deleted=stream)


@router.get("/review/{id}", response_class=Response, responses={200: IMAGE})
async def get_image(id: FrameId, engine: Ready) -> Response:
    """What the model saw of the frame, as a PNG or a JPEG."""
    frame, footage = await _read(engine, id)
    return _file(id, footage.image, f"image/{frame.image_format}")


@router.get("/review/{id}/answers", response_model=ReviewAnswers)
async def get_answers(id: FrameId, engine: Ready) -> Response:
    """Both answers in full, with boxes or masks in the image's pixels."""
    _, footage = await _read(engine, id)
    return _file(id, footage.answers, "application/json")


@router.put("/review/{id}")
async def set_label(id: FrameId, given: Label, engine: Ready, teach: Teach = True) -> ReviewSummary:
    """It replaces an earlier label, and null takes that back. A 200 means that it is stored."""
    try:
        async with _labelling(engine, id, is_taken_back=given.label is None) as session:
            question, review = question_of(session.state), session.review
            label = given.label
            label = None if label is None else await asyncio.to_thread(question.check, label)
            frame, footage = _find(session, id)
            footage = footage or await _stored(engine, frame)
            if label is not None or frame.label is not None:
                asked = was_asked_for(review.sample, review.asked, frame)
                frame = replace(frame, asked=asked, teaches=teach, labelled_at=time.time())
                async with engine.sessions.saving_label(session, is_stored=label is not None):
                    frame = with_label(question, frame, label)
                    frame = await engine.sessions.reviewing.label(session, frame, footage)
                    await engine.sessions.give_feedback(session, frame)
                    await engine.teacher.catch_up(session, deleted=[id] * (label is None))
            return _summaries(engine, session, [frame])[0]
    except StoreError as error:
        raise Refusal(503, f"{error}; send the label again") from error


@router.delete("/review/{id}")
async def delete_frame(id: FrameId, engine: Ready) -> Deleted:
    async with engine.sessions.editing_review(stream_of(id)) as session:
        frame, _ = _find(session, id)
        async with engine.sessions.saving_label(session):
            await engine.sessions.reviewing.delete(session, id)
            unlabelled = with_label(question_of(session.state), frame, None)
            await engine.sessions.give_feedback(session, unlabelled)
            await engine.teacher.catch_up(session, deleted=[id])
    return Deleted(deleted=id)


@asynccontextmanager
async def _labelling(engine: Engine, id: str, *, is_taken_back: bool) -> AsyncIterator[Session]:
    """As `editing_review`, but a label in a large review needn't wait for its files' listing."""
    sessions, name = engine.sessions, stream_of(id)
    known = sessions.in_memory.get(name)
    if known and len(known.review.sample.frames) > LARGE_REVIEW and not is_taken_back:
        async with sessions.locked(name, recheck=True) as session:
            if await sessions.reviewing.may_label_unlisted(session, id):
                yield session
                return
    async with sessions.editing_review(name) as session:
        yield session


async def _read(engine: Engine, id: str) -> tuple[ReviewFrame, Footage]:
    """The store is read without the lock, which a camera may be waiting for."""
    async with engine.sessions.locked(stream_of(id)) as session:
        frame, footage = _find(session, id)
    footage = footage or await _stored(engine, frame)
    session.review.on_screen = frame, footage
    return frame, footage


def _find(session: Session, id: str) -> tuple[ReviewFrame, Footage | None]:
    require(session)
    if held := session.review.find(id):
        return held
    raise _missing(id)


async def _stored(engine: Engine, frame: ReviewFrame) -> Footage:
    footage = await engine.persistence.call_store("load", engine.persistence.reviews.read, frame)
    if not (footage.image or frame.stays):  # another server has just removed it
        raise _missing(frame.id)
    return footage


def _file(id: str, content: bytes, media_type: str) -> Response:
    if not content:
        raise Refusal(404, f"that file of {id} is missing from the store")
    return Response(content, headers=NOT_KEPT, media_type=media_type)


def _missing(id: str) -> Refusal:
    return Refusal(
        404, f"there is no frame {id!r}, or a newer one has taken its place; GET /review lists them"
    )


def _summaries(engine: Engine, session: Session, frames: list[ReviewFrame]) -> list[ReviewSummary]:
    question, answers = question_of(session.state), engine.teacher.answers(session, frames)
    doubted = suspects(session.state.labelled_part.memory) if answers else set()

    def summary(frame: ReviewFrame) -> ReviewSummary:
        frame = replace(renamed(question, frame), answer=answers.get(frame.id))
        own = {"answer": frame.now, "suspect": example_key(frame.id) in doubted}
        taken = datetime.fromtimestamp(frame.time, UTC)
        return ReviewSummary.model_validate(vars(frame) | own | {"time": taken})

    return list(map(summary, frames))
