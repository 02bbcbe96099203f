"""Routes that take images."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from m2a.adapt.masks import Masker
from m2a.labelling import FeedbackReport, apply_feedback, read_truths
from m2a.media import base64_png
from m2a.models.vit import token_size
from service.errors import Refusal
from service.routes.parameters import Overrides, Ready, StreamName, Teach, Times
from service.routes.repeated import RepeatedRoute
from service.routes.streams import require
from service.routes.uploads import admit, documented_body
from service.runtime.intake import Sent
from service.runtime.replies import write_results
from service.runtime.scheduler import Priority
from service.schemas import Predictions, Views, as_prediction

router = APIRouter(tags=["frames"])
LABELS = {"type": "array", "items": {"type": "string"}}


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
        sent = Sent(uploads, overrides, times, crop)
        answering = admitted.intake.answer(sent, adapt=adapt, trial=trial)
        answer = await admitted.unless_given_up(answering)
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


router.add_api_route(
    "/predict",
    predict,
    methods=["POST"],
    openapi_extra=documented_body(),
    response_model=Predictions,
    route_class_override=RepeatedRoute,
)


def _as_json(fields: dict[str, Any]) -> str:
    return as_prediction(fields).model_dump_json(exclude_none=True)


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
        sent = Sent(uploads, overrides, are_labelled=True)
        decoded = await admitted.unless_given_up(admitted.intake.decode(sent))
        async with engine.sessions.editing(stream, create=False) as session:
            frames = (await admitted.intake.decoded_for(session, decoded)).frames
            part, memory = session.state.labelled_part, session.pair.memory
            truths = await asyncio.to_thread(read_truths, part.memory, labels)
            require(session)
            (memory.classifier or memory).check_batch(part, len(labels), adapt=False)
            work, model = apply_feedback(part, frames, truths, teach=teach), part.memory.model
            scoring = engine.host.run(model, work, Priority.ANSWER, stream, len(labels), True)
            part, report = await admitted.unless_given_up(scoring)
            await engine.sessions.install(session, session.state.with_labelled_part(part))
    return report


@router.post("/views", openapi_extra=documented_body())
async def views(request: Request, engine: Ready, stream: StreamName, overrides: Overrides) -> Views:
    """The first image as the stream would mask it. The stream doesn't change."""
    async with admit(request, engine, stream) as admitted:
        decoded = await admitted.intake.decode(Sent((await admitted.uploads())[:1], overrides))
        async with engine.sessions.locked(stream) as session:
            model, state = session.model, session.state
            frames = (await admitted.intake.decoded_for(session, decoded)).frames

        def draw() -> list[str]:
            wanted, side = model.preprocessing, token_size(model.backend.network)
            masker = Masker(state.stages.tune(state.settings), state.random(), side)
            views = masker.views(wanted.normalise(state.equaliser.apply(frames.pixels)))
            return [base64_png(wanted.picture(view[0])) for view in views]

        return Views(views=await engine.decoders.run(stream, 0, draw))
