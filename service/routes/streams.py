"""Routes that show one stream, and reset or delete it."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from m2a.review.labels import accuracy_of
from m2a.review.questions import question_of
from m2a.settings import SETTINGS
from m2a.state.stream import (
    State,
    initial_state,
    with_tracks_of,
)
from m2a.watch.baseline import with_baseline, with_earlier_baseline
from service.errors import Refusal
from service.footage.frames import LONGEST_SIDE
from service.routes.parameters import Ready, StreamName
from service.runtime.engine import Engine
from service.schemas import (
    Deleted,
    History,
    LiveFrame,
    Mark,
    ReviewState,
    StreamSettings,
    StreamState,
    TeachingState,
)
from service.sessions.session import Session

router = APIRouter(tags=["streams"])
NOT_KEPT = {"Cache-Control": "no-store"}  # footage stays out of browsers' and proxies' caches


@router.get("/state")
async def get_state(engine: Ready, stream: StreamName) -> StreamState:
    """How far the stream has adapted, how it is doing, and the guard's verdict."""
    await engine.sessions.reviewing.look_for_changes(stream, by_index=True)
    async with engine.sessions.locked(stream) as session:
        require(session)
        return await describe(engine, session)


@router.get("/history")
async def get_history(engine: Ready, stream: StreamName) -> History:
    """The last few minutes of confidence and drift, for the live page."""
    session = engine.sessions.in_memory.get(stream)
    if not (session and session.exists):  # or else it needn't wait for its step
        async with engine.sessions.locked(stream) as session:
            pass
    return History(history=list(session.activity.history), marks=list(session.activity.marks))


@router.get("/frame")
async def live_frame(
    engine: Ready,
    stream: StreamName,
    response: Response,
    side: Annotated[int, Query(ge=32, le=1920, description="the picture's longest")] = LONGEST_SIDE,
    equalised: Annotated[bool, Query(description="false leaves that form out")] = True,
) -> LiveFrame:
    """The camera's last frame, with its answer and its equalised form."""
    live, max_pixels = engine.sessions.live, engine.options.max_pixels
    if not live.most_bytes:
        raise Refusal(404, "the live view is off, by --live-view-mb 0")
    last = live.look(stream) if stream in engine.sessions.stored else None
    if not last:
        raise Refusal(404, f"no frame of {stream} is in memory; its next one will be")
    response.headers.update(NOT_KEPT)
    measure = partial(last.upload.picture_cost, max_pixels, side=side)
    cost = await engine.decoders.run(stream, 0, measure)
    return await engine.decoders.run(
        stream, cost, partial(last.render, max_pixels, side, equalised)
    )


@router.post("/reset")
async def reset(engine: Ready, stream: StreamName) -> StreamState:
    """Back to the source weights, a fresh optimiser and the seed's start, and untaught.

    Settings and labelled frames stay.
    """
    async with engine.sessions.editing(stream, create=False, replacing=True) as session:
        if session.exists or session.saving.provisional:
            require(session)
            start = partial(initial_state, session.model, session.state.settings)
            state = with_tracks_of(await made(engine, session, start), session.state)
            await engine.sessions.install(session, state)
            engine.teacher.leave_labels_out(session)
            session.activity.marks.append(Mark(time.time(), "reset"))
        return await describe(engine, session)


@router.post("/baseline")
async def set_baseline(engine: Ready, stream: StreamName) -> StreamState:
    """Take the recent period as normal. Drift is measured against it."""
    async with engine.sessions.editing(stream, create=False) as session:
        require(session)
        await engine.sessions.install(session, with_baseline(session.state))
        return await describe(engine, session)


@router.post("/baseline/undo")
async def undo_baseline(engine: Ready, stream: StreamName) -> StreamState:
    """Back to the baseline that the last POST /baseline replaced."""
    async with engine.sessions.editing(stream, create=False) as session:
        require(session)
        await engine.sessions.install(session, with_earlier_baseline(session.state))
        return await describe(engine, session)


@router.delete("/streams")
async def delete_stream(engine: Ready, stream: StreamName) -> Deleted:
    """Forget a stream, with its counts, its frames for review and their labels. Snapshots stay."""
    if not await engine.sessions.delete(stream):
        raise Refusal(404, f"there is no stream {stream}; GET /streams lists them")
    if stream in engine.lineup.assigned:  # its camera is still listed, so it begins again
        await engine.sessions.begin(stream)
    return Deleted(deleted=stream)


async def describe(engine: Engine, session: Session) -> StreamState:
    await engine.teacher.catch_up(session)
    at, stats, overview = session.activity.last_frame_at, session.stats, engine.sessions.overview
    changed_at = engine.sessions.stored.get(session.name, time.time())
    accuracy, uncounted = accuracy_of(question_of(session.state), session.review.sample.frames)
    stopped = engine.sessions.reviewing.why_stopped(session)
    sampling = bool(session.state.settings.review_frames) and not stopped
    fields, waiting = dict(vars(stats)), session.review.waiting
    fields["teaching"] = stats.teaching and TeachingState.of(stats.teaching, waiting)
    return StreamState(
        **fields,
        **vars(overview.status(session.name, session.glance(), changed_at)),
        detail=session.current.summary().detail,
        camera=overview.cameras.get(session.name),
        stream=session.name,
        settings=settings_of(engine, session),
        choices=sorted([*session.state.settings.choices, *session.choice]),
        last_frame=datetime.fromtimestamp(at, UTC) if at else None,
        accuracy=accuracy,
        review=ReviewState(sampling, f"{stopped} {uncounted}".strip()),
    )


def settings_of(engine: Engine, session: Session) -> StreamSettings:
    values = {name: getattr(session.state.settings, name) for name in SETTINGS}
    names = engine.lineup.names(engine.sessions.overview.choice(session.name))
    return StreamSettings.model_construct(None, **values | names)


def require(session: Session) -> None:
    """The default stream is always there to look at."""
    if not session.exists and session.saving.provisional:
        raise Refusal(503, f"the store can't supply {session.name} now; retry shortly")
    if not session.exists and session.name != "default":
        raise Refusal(404, f"there is no stream {session.name}; it begins with its first frame")


async def made(engine: Engine, session: Session, make: Callable[[], State]) -> State:
    """A whole model's state takes its turn with the other large jobs, and so does a new fit."""
    if not (session.trains_whole_model or session.state.labelled_part.memory.fit):
        return make()
    cost = session.pair.memory.whole_state_bytes * session.trains_whole_model
    return await engine.decoders.run(session.name, cost, make)
