"""Routes that take images."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request

from m2a.answering import Answer
from m2a.data.labels import match_labels
from m2a.guard.feedback import FeedbackReport, apply_feedback
from m2a.images import base64_png
from m2a.stream import masked_views
from service.errors import Refusal
from service.routes.streams import require
from service.routes.uploads import Admitted, Frames, Upload, admit, documented_body
from service.runtime.engine import Engine
from service.runtime.scheduler import Priority
from service.schemas import FramePrediction, Predictions, Views
from service.server import DECODERS, Ready, StreamName

router = APIRouter(tags=["frames"])
LABELS = {"type": "array", "items": {"type": "string"}}


@router.post("/predict", openapi_extra=documented_body(), response_model_exclude_none=True)
async def predict(
    request: Request,
    engine: Ready,
    stream: StreamName,
    adapt: Annotated[bool, Query(description="false only predicts")] = True,
    top_k: Annotated[int, Query(ge=1, description="classes in each `top`")] = 1,
    crop: Annotated[bool, Query(description="false resizes whole, even if the model crops")] = True,
) -> Predictions:
    """Answer from the weights as they are, then learn from the frames."""
    async with admit(request, engine, stream) as admitted:
        frames, answer = await answer_uploads(
            admitted, await admitted.uploads(), adapt=adapt, crop=crop
        )
    predictions = await read_answer(engine, frames, answer, top_k)
    return Predictions(
        stream=stream, step=answer.step, served_by=answer.served_by, predictions=predictions
    )


async def answer_uploads(
    admitted: Admitted, uploads: list[Upload], *, adapt: bool, crop: bool = True
) -> tuple[Frames, Answer]:
    async def work() -> tuple[Frames, Answer]:
        frames = await admitted.decode(uploads, crop=crop)
        uploads.clear()  # their bytes no longer count in the queue
        return frames, await admitted.engine.predict(
            admitted.slot, frames.pixels, admitted.held, adapt=adapt
        )

    return await admitted.unless_client_leaves(work())


async def read_answer(
    engine: Engine, frames: Frames, answer: Answer, top_k: int
) -> list[FramePrediction]:
    def read() -> list[FramePrediction]:
        predictions = answer.read(engine.model, frames.sizes, top_k)
        return [FramePrediction(**engine.model.task.reply(each)) for each in predictions]

    return await asyncio.get_running_loop().run_in_executor(DECODERS, read)


@router.post("/feedback", openapi_extra=documented_body(raw=False, labels=LABELS))
async def feedback(request: Request, engine: Ready, stream: StreamName) -> FeedbackReport:
    """Score adapted against frozen on frames whose truth is known. Nothing is learned from them."""
    async with admit(request, engine, stream) as admitted:
        uploads = await admitted.uploads()
        labels = [value for key, value in admitted.fields if key == "labels"]
        if len(labels) != len(uploads):
            raise Refusal(
                400, f"{len(uploads)} files need as many `labels` fields, not {len(labels)}"
            )
        indices = await asyncio.to_thread(match_labels, labels, engine.model.labels)
        frames = await admitted.decode(uploads)
        async with engine.sessions.editing(stream, create=False) as session:
            require(session)
            work = apply_feedback(
                engine.model, session.state, frames.pixels, [indices[label] for label in labels]
            )
            state, report = await engine.worker.do(work, Priority.ANSWER)
            await engine.sessions.install(session, state)
    return report


@router.post("/views", openapi_extra=documented_body())
async def views(request: Request, engine: Ready, stream: StreamName) -> Views:
    """The first image as the stream would mask it. The stream doesn't change."""
    async with admit(request, engine, stream) as admitted:
        frames = await admitted.decode((await admitted.uploads())[:1])
        async with engine.sessions.locked(stream) as session:
            state = session.state
        images = await asyncio.to_thread(masked_views, engine.model, state, frames.pixels[0])
        return Views(views=await asyncio.to_thread(lambda: list(map(base64_png, images))))
