"""Routes that take images."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

from fastapi import APIRouter, Query, Request, Response

from m2a.answering import Answer
from m2a.data.labels import match_labels
from m2a.guard.feedback import FeedbackReport, apply_feedback
from m2a.images import base64_png
from m2a.stream import masked_views
from m2a.tasks import Size
from service.errors import Refusal
from service.routes.parameters import Ready, StreamName
from service.routes.streams import require
from service.routes.uploads import Admitted, Upload, admit, documented_body
from service.runtime.engine import Engine
from service.runtime.scheduler import Priority
from service.schemas import FramePrediction, Predictions, Views

T = TypeVar("T")

router = APIRouter(tags=["frames"])
LABELS = {"type": "array", "items": {"type": "string"}}


@router.post("/predict", openapi_extra=documented_body(), response_model=Predictions)
async def predict(
    request: Request,
    engine: Ready,
    stream: StreamName,
    adapt: Annotated[bool, Query(description="false only predicts")] = True,
    top_k: Annotated[int, Query(ge=1, description="classes in each `top`")] = 1,
    crop: Annotated[bool, Query(description="false resizes whole, even if the model crops")] = True,
) -> Response:
    """Answer from the weights as they are, then learn from the frames."""
    async with admit(request, engine, stream) as admitted:
        sizes, answer = await answer_uploads(
            admitted, await admitted.uploads(), adapt=adapt, crop=crop
        )
    # The JSON is written frame by frame beside the event loop, which a long reply would stall.
    predictions = await read_answer(
        engine, stream, sizes, answer, top_k, lambda each: each.model_dump_json(exclude_none=True)
    )
    head = Predictions(stream=stream, step=answer.step, served_by=answer.served_by, predictions=[])
    content = head.model_dump_json().replace("[]", f"[{','.join(predictions)}]")
    return Response(content, media_type="application/json")


async def answer_uploads(
    admitted: Admitted, uploads: list[Upload], *, adapt: bool, crop: bool = True
) -> tuple[Sequence[Size], Answer]:
    """The images' sizes as they came, and the answer."""

    async def work() -> tuple[Sequence[Size], Answer]:
        frames = await admitted.decode(uploads, crop=crop)
        return frames.sizes, await admitted.engine.predict(
            admitted.slot, frames.pixels, admitted.held, adapt=adapt
        )

    return await admitted.unless_given_up(work())


async def read_answer(
    engine: Engine,
    stream: str,
    sizes: Sequence[Size],
    answer: Answer,
    top_k: int,
    write: Callable[[FramePrediction], T],
) -> list[T]:
    """A mask has its frame's full size, so making one is shared out as decoding is."""
    task, labels = engine.model.task, engine.model.labels

    def cost(row: int) -> int:
        return task.reply_bytes_per_pixel * math.prod(sizes[row])

    def read(row: int) -> T:
        prediction = task.read(answer.logits[row], labels, sizes[row], top_k)
        return write(FramePrediction(**task.reply(prediction)))

    return await engine.decoders.map(stream, range(len(sizes)), cost, read)


@router.post("/feedback", openapi_extra=documented_body(raw=False, labels=LABELS))
async def feedback(request: Request, engine: Ready, stream: StreamName) -> FeedbackReport:
    """Score adapted against frozen on frames whose truth is known. Nothing is learned from them."""
    async with admit(request, engine, stream) as admitted:
        uploads = await admitted.uploads("labels")
        labels = [value for key, value in admitted.fields if key == "labels"]
        if len(labels) != len(uploads):
            raise Refusal(
                400, f"{len(uploads)} files need as many `labels` fields, not {len(labels)}"
            )
        indices = await asyncio.to_thread(match_labels, labels, engine.model.labels)
        frames = await admitted.unless_given_up(admitted.decode(uploads))
        async with engine.sessions.editing(stream, create=False) as session:
            require(session)
            engine.memory.check_batch(session.state, len(labels), adapt=False)
            work = apply_feedback(
                engine.model, session.state, frames.pixels, [indices[label] for label in labels]
            )
            scoring = engine.worker.do(work, Priority.ANSWER, stream, len(labels))
            state, report = await admitted.unless_given_up(scoring)
            await engine.sessions.install(session, state)
    return report


@router.post("/views", openapi_extra=documented_body())
async def views(request: Request, engine: Ready, stream: StreamName) -> Views:
    """The first image as the stream would mask it. The stream doesn't change."""
    async with admit(request, engine, stream) as admitted:
        frames = await admitted.decode((await admitted.uploads())[:1])
        async with engine.sessions.locked(stream) as session:
            state = session.state

        def draw() -> list[str]:
            return list(map(base64_png, masked_views(engine.model, state, frames.pixels[0])))

        return Views(views=await engine.decoders.run(stream, 0, draw))
