"""Routes that take images."""

import asyncio
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response

from m2a.adapt.masks import Masker
from m2a.answer import Answer
from m2a.labelling import FeedbackReport, apply_feedback, check_teachable, read_truths
from m2a.media import base64_png
from m2a.models.passes import on_model
from m2a.models.vit import token_size
from m2a.results import Reading
from service.errors import Refusal
from service.footage.frames import Upload
from service.monitoring.class_counts import reading_of
from service.routes.parameters import Overrides, Ready, StreamName, Teach, Times
from service.routes.streams import require
from service.routes.uploads import Admitted, admit, documented_body
from service.runtime.engine import Engine
from service.runtime.scheduler import Priority
from service.schemas import Predictions, Views, as_prediction

T = TypeVar("T")

router = APIRouter(tags=["frames"])
BRIEF_GUESSES = 10  # so few are written sooner than a thread could take them
LABELS = {"type": "array", "items": {"type": "string"}}


@router.post("/predict", openapi_extra=documented_body(), response_model=Predictions)
async def predict(
    request: Request,
    engine: Ready,
    stream: StreamName,
    overrides: Overrides,
    times: Times,
    adapt: Annotated[bool, Query(description="false only predicts")] = True,
    top_k: Annotated[int, Query(ge=1, description="classes in each `top`")] = 1,
    crop: Annotated[bool, Query(description="false resizes whole, even if the model crops")] = True,
    trial: Annotated[
        bool, Query(description="for a test photo: it isn't learned from, and makes no stream")
    ] = False,
) -> Response:
    """Answer from the weights as they are, then learn from the frames."""
    adapt = adapt and not trial
    async with admit(request, engine, stream) as admitted:  # a place in the queue, or else 429
        uploads = await admitted.uploads()
        answer = await answer_uploads(
            admitted, uploads, overrides, times=times, adapt=adapt, crop=crop, trial=trial
        )
    # The JSON is written frame by frame, so that a long reply doesn't stall the event loop.
    predictions, readings = await write_results(engine, stream, answer, top_k, _as_json)
    if not trial:
        engine.note_answers(stream, readings, adapt=adapt)
    head = Predictions(
        stream=stream,
        model=answer.model.fingerprint,
        step=answer.step,
        served_by=answer.served_by,
        predictions=[],
    )
    content = f"{head.model_dump_json().removesuffix(']}')}{','.join(predictions)}]}}"
    return Response(content, media_type="application/json")


def _as_json(fields: dict[str, Any]) -> str:
    return as_prediction(fields).model_dump_json(exclude_none=True)


async def answer_uploads(
    admitted: Admitted,
    uploads: list[Upload],
    overrides: Mapping[str, Any],
    *,
    times: list[float] | None,
    adapt: bool,
    crop: bool = True,
    trial: bool = False,
) -> Answer:
    """Decode them, and hand them to the engine, which answers and then goes on to learn."""

    async def work() -> Answer:
        frames, reporting = await admitted.decode(
            uploads, overrides, times=times, crop=crop, create=not trial
        )
        return await admitted.engine.predict(
            admitted.slot, admitted.held, frames, reporting, uploads, adapt=adapt, trial=trial
        )

    return await admitted.unless_given_up(work())


async def write_results(
    engine: Engine, stream: str, answer: Answer, top_k: int, write: Callable[[dict[str, Any]], T]
) -> tuple[list[T], list[Reading]]:
    """A mask has its frame's full size, so making one is shared out as decoding is."""
    task, rows = answer.model.task, range(len(answer.frames))

    def cost(row: int) -> int:
        return task.reply_bytes_per_pixel * math.prod(answer.frames.framings[row].size)

    def read(row: int) -> tuple[T, Reading]:
        result = answer.result(row, top_k)
        return write(task.reply(result)), reading_of(result)

    if task.one_class_per_frame and len(rows) * top_k <= BRIEF_GUESSES:
        results = list(map(read, rows))
    else:
        results = await engine.decoders.map(stream, rows, cost, read)
    return [written for written, _ in results], [reading for _, reading in results]


@router.post("/feedback", openapi_extra=documented_body(raw=False, labels=LABELS))
async def feedback(
    request: Request, engine: Ready, stream: StreamName, overrides: Overrides, teach: Teach = True
) -> FeedbackReport:
    """Teach frames whose truth is known, and score adapted against frozen on them.

    No footage is kept. With a classifier, the frames are crops.
    """
    async with admit(request, engine, stream) as admitted:
        uploads = await admitted.uploads("labels")
        labels = [value for key, value in admitted.fields if key == "labels"]
        if len(labels) != len(uploads):
            raise Refusal(
                400, f"{len(uploads)} files need as many `labels` fields, not {len(labels)}"
            )
        check_teachable(model := engine.model.classifier or engine.model)
        decoding = admitted.decode(uploads, overrides, as_crops=model is not engine.model)
        frames, _ = await admitted.unless_given_up(decoding)
        async with engine.sessions.editing(stream, create=False) as session:
            part = session.state.labelled_part
            truths = await asyncio.to_thread(read_truths, part.memory, labels)
            require(session)
            (engine.memory.classifier or engine.memory).check_batch(part, len(labels), adapt=False)
            work = on_model(model, apply_feedback(part, frames, truths, teach=teach))
            scoring = engine.host.run(work, Priority.ANSWER, stream, len(labels), is_long=True)
            part, report = await admitted.unless_given_up(scoring)
            await engine.sessions.install(session, session.state.with_labelled_part(part))
    return report


@router.post("/views", openapi_extra=documented_body())
async def views(request: Request, engine: Ready, stream: StreamName, overrides: Overrides) -> Views:
    """The first image as the stream would mask it. The stream doesn't change."""
    async with admit(request, engine, stream) as admitted:
        frames, _ = await admitted.decode((await admitted.uploads())[:1], overrides)
        async with engine.sessions.locked(stream) as session:
            state = session.state

        def draw() -> list[str]:
            wanted, side = engine.model.preprocessing, token_size(engine.model.backend.network)
            masker = Masker(state.stages.tune(state.settings), state.random(), side)
            views = masker.views(wanted.normalise(state.equaliser.apply(frames.pixels)))
            return [base64_png(wanted.picture(view[0])) for view in views]

        return Views(views=await engine.decoders.run(stream, 0, draw))
