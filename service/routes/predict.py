"""Routes that take images."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response

from m2a.answering import Answer
from m2a.guard.feedback import FeedbackReport, apply_feedback, read_truths
from m2a.images import base64_png
from m2a.review.questions import Reading
from m2a.stream import masked_views
from m2a.tasks import Framing
from service.errors import Refusal
from service.footage.frames import Upload
from service.monitoring.class_counts import reading_of
from service.routes.parameters import Overrides, Ready, StreamName
from service.routes.streams import require
from service.routes.uploads import Admitted, admit, documented_body
from service.runtime.engine import Engine
from service.runtime.scheduler import Priority
from service.schemas import Predictions, Views, as_prediction

T = TypeVar("T")

router = APIRouter(tags=["frames"])
BRIEF_GUESSES = 10  # so few are written sooner than a thread could take them
LABELS = {"type": "array", "items": {"type": "string"}}


@dataclass(frozen=True)
class Answered:
    """An answer, with what it takes to read it."""

    stream: str
    adapt: bool
    trial: bool
    answer: Answer
    framings: Sequence[Framing]
    threshold: float | None


@router.post("/predict", openapi_extra=documented_body(), response_model=Predictions)
async def predict(
    request: Request,
    engine: Ready,
    stream: StreamName,
    overrides: Overrides,
    adapt: Annotated[bool, Query(description="false only predicts")] = True,
    top_k: Annotated[int, Query(ge=1, description="classes in each `top`")] = 1,
    crop: Annotated[bool, Query(description="false resizes whole, even if the model crops")] = True,
    trial: Annotated[
        bool, Query(description="for a test photo: it isn't learned from, and makes no stream")
    ] = False,
) -> Response:
    """Answer from the weights as they are, then learn from the frames."""
    async with admit(request, engine, stream) as admitted:
        uploads = await admitted.uploads()
        answered = await answer_uploads(
            admitted, uploads, overrides, adapt=adapt and not trial, crop=crop, trial=trial
        )
    # The JSON is written frame by frame, so that a long reply doesn't stall the event loop.
    predictions = await read_answer(engine, answered, top_k, _as_json)
    head = Predictions(
        stream=stream,
        model=engine.model.fingerprint,
        step=answered.answer.step,
        served_by=answered.answer.served_by,
        predictions=[],
    )
    content = head.model_dump_json().replace("[]", f"[{','.join(predictions)}]")
    return Response(content, media_type="application/json")


def _as_json(fields: dict[str, Any]) -> str:
    return as_prediction(fields).model_dump_json(exclude_none=True)


async def answer_uploads(
    admitted: Admitted,
    uploads: list[Upload],
    overrides: Mapping[str, Any],
    *,
    adapt: bool,
    crop: bool = True,
    trial: bool = False,
) -> Answered:
    async def work() -> Answered:
        slot = admitted.slot
        frames = await admitted.decode(uploads, overrides, crop=crop, create=not trial)
        answer = await admitted.engine.predict(
            slot, frames, admitted.held, adapt=adapt, trial=trial
        )
        return Answered(slot.stream, adapt, trial, answer, frames.framings, frames.threshold)

    return await admitted.unless_given_up(work())


async def read_answer(
    engine: Engine, answered: Answered, top_k: int, write: Callable[[dict[str, Any]], T]
) -> list[T]:
    """A mask has its frame's full size, so making one is shared out as decoding is."""
    task, labels, framings = engine.model.task, engine.model.labels, answered.framings

    def cost(row: int) -> int:
        return task.reply_bytes_per_pixel * math.prod(framings[row].size)

    def read(row: int) -> tuple[T, Reading]:
        logits = answered.answer.logits[row]
        fields = task.reply(task.answer(logits, labels, framings[row], top_k, answered.threshold))
        return write(fields), reading_of(fields)

    if task.one_class_per_frame and len(framings) * top_k <= BRIEF_GUESSES:
        results = list(map(read, range(len(framings))))
    else:
        results = await engine.decoders.map(answered.stream, range(len(framings)), cost, read)
    if not answered.trial:
        readings = [reading for _, reading in results]
        engine.note_answers(answered.stream, readings, adapt=answered.adapt)
    return [written for written, _ in results]


@router.post("/feedback", openapi_extra=documented_body(raw=False, labels=LABELS))
async def feedback(
    request: Request, engine: Ready, stream: StreamName, overrides: Overrides
) -> FeedbackReport:
    """Score adapted against frozen on frames whose truth is known. Nothing is learned from them."""
    async with admit(request, engine, stream) as admitted:
        uploads = await admitted.uploads("labels")
        labels = [value for key, value in admitted.fields if key == "labels"]
        if len(labels) != len(uploads):
            raise Refusal(
                400, f"{len(uploads)} files need as many `labels` fields, not {len(labels)}"
            )
        truths = await asyncio.to_thread(read_truths, engine.model, labels)
        frames = await admitted.unless_given_up(admitted.decode(uploads, overrides))
        async with engine.sessions.editing(stream, create=False) as session:
            require(session)
            engine.memory.check_batch(session.state, len(labels), adapt=False)
            work = apply_feedback(engine.model, session.state, frames.pixels, truths)
            scoring = engine.worker.do(work, Priority.ANSWER, stream, len(labels))
            state, report = await admitted.unless_given_up(scoring)
            await engine.sessions.install(session, state)
    return report


@router.post("/views", openapi_extra=documented_body())
async def views(request: Request, engine: Ready, stream: StreamName, overrides: Overrides) -> Views:
    """The first image as the stream would mask it. The stream doesn't change."""
    async with admit(request, engine, stream) as admitted:
        frames = await admitted.decode((await admitted.uploads())[:1], overrides)
        async with engine.sessions.locked(stream) as session:
            state = session.state

        def draw() -> list[str]:
            return list(map(base64_png, masked_views(engine.model, state, frames.pixels[0])))

        return Views(views=await engine.decoders.run(stream, 0, draw))
