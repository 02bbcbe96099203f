"""Routes that show and change one stream."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from m2a.review.labels import accuracy_of
from m2a.review.questions import question_of
from m2a.settings import Settings
from m2a.state.stream import (
    State,
    initial_state,
    with_settings,
    with_tracks_of,
)
from m2a.watch.baseline import with_baseline, with_earlier_baseline
from service.errors import Refusal
from service.notices import warn
from service.routes.parameters import Ready, StreamName
from service.runtime.engine import Engine
from service.schemas import (
    ChangedFamily,
    ChangedSettings,
    Deleted,
    FamilyChoice,
    History,
    LiveFrame,
    ReviewState,
    SettingsChange,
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
    if session and session.exists:  # without waiting for its step
        return History(history=list(session.activity.history))
    async with engine.sessions.locked(stream) as session:
        return History(history=list(session.activity.history))


@router.get("/frame")
async def live_frame(engine: Ready, stream: StreamName, response: Response) -> LiveFrame:
    """The camera's last frame, with its answer and its equalised form."""
    live, max_pixels = engine.sessions.live, engine.options.max_pixels
    if not live.most_bytes:
        raise Refusal(404, "the live view is off, by --live-view-mb 0")
    last = live.look(stream) if stream in engine.sessions.stored else None
    if not last:
        raise Refusal(404, f"no frame of {stream} is in memory; its next one will be")
    response.headers.update(NOT_KEPT)
    cost = await engine.decoders.run(stream, 0, partial(last.upload.picture_cost, max_pixels))
    return await engine.decoders.run(stream, cost, partial(last.render, max_pixels))


@router.get("/settings")
async def get_settings(engine: Ready, stream: StreamName) -> Settings:
    """For a stream that doesn't exist yet, what it would start with."""
    async with engine.sessions.locked(stream) as session:
        return session.state.settings


@router.patch("/settings", response_model=ChangedSettings)
async def change_settings(change: SettingsChange, engine: Ready, stream: StreamName) -> Settings:
    """A new `method`, `layers` or `optimizer` starts from the source weights."""
    return await change_stream(engine, stream, change.model_dump(exclude_unset=True))


@router.delete("/settings/{name}", response_model=ChangedSettings)
async def unset_setting(name: str, engine: Ready, stream: StreamName) -> Settings:
    """Back to what a new stream has: the server's flag, or else a default that may improve."""
    flags = engine.persistence.start.state.settings.choices
    changes = {name: flags[name]} if name in flags else {}
    return await change_stream(engine, stream, changes, unset=[name], create=False)


@router.get("/family")
async def get_family(engine: Ready, stream: StreamName) -> FamilyChoice:
    return FamilyChoice(family=(await get_settings(engine, stream)).family)


@router.put("/family", response_model=ChangedFamily)
async def set_family(choice: FamilyChoice, engine: Ready, stream: StreamName) -> FamilyChoice:
    """What was learned stays."""
    await change_stream(engine, stream, choice.model_dump())
    return choice


@router.post("/reset")
async def reset(engine: Ready, stream: StreamName) -> StreamState:
    """Back to the source weights, a fresh optimiser and the seed's start, and untaught.

    Settings and labelled frames stay.
    """
    async with engine.sessions.editing(stream, create=False, replacing=True) as session:
        if session.exists or session.saving.provisional:
            require(session)
            start = partial(initial_state, engine.model, session.state.settings)
            state = with_tracks_of(await _make(engine, session, start), session.state)
            await engine.sessions.install(session, state)
            engine.teacher.leave_labels_out(session)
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
    return Deleted(deleted=stream)


async def describe(engine: Engine, session: Session) -> StreamState:
    await engine.teacher.catch_up(session)
    at, stats = session.activity.last_frame_at, session.stats
    changed_at = engine.sessions.stored.get(session.name, time.time())
    accuracy, uncounted = accuracy_of(question_of(session.state), session.review.sample.frames)
    stopped = engine.sessions.reviewing.why_stopped(session)
    sampling = bool(session.state.settings.review_frames) and not stopped
    fields, waiting = dict(vars(stats)), session.review.waiting
    fields["teaching"] = stats.teaching and TeachingState.of(stats.teaching, waiting)
    return StreamState(
        **fields,
        **vars(session.current.summary().at_present(at, changed_at, session.activity.pace.allowed)),
        stream=session.name,
        settings=session.state.settings,
        choices=sorted(session.state.settings.choices),
        last_frame=datetime.fromtimestamp(at, UTC) if at else None,
        accuracy=accuracy,
        review=ReviewState(sampling, f"{stopped} {uncounted}".strip()),
    )


def require(session: Session) -> None:
    """The default stream is always there to look at."""
    if not session.exists and session.saving.provisional:
        raise Refusal(503, f"the store can't supply {session.name} now; retry shortly")
    if not session.exists and session.name != "default":
        raise Refusal(404, f"there is no stream {session.name}; it begins with its first frame")


async def change_stream(
    engine: Engine,
    stream: str,
    changes: dict[str, Any],
    *,
    unset: Sequence[str] = (),
    create: bool = True,
) -> Settings:
    async with engine.sessions.editing(stream, create=create) as session:
        if not create:
            require(session)
        await change_settings_of(engine, session, changes, unset)
        return session.state.settings


async def change_settings_of(
    engine: Engine, session: Session, changes: dict[str, Any], unset: Sequence[str] = ()
) -> None:
    settings = session.state.settings.unset(unset, engine.model).changed(changes, engine.model)
    edited = session.state.settings.edited(changes)
    await engine.sessions.allow(session, settings)  # before a whole model's state is made
    change = partial(with_settings, engine.model, session.state, settings)
    await engine.sessions.install(session, await _make(engine, session, change))
    session.chosen = (session.chosen | edited.keys()) - set(unset)
    if changes.get("review_frames") == 0 and session.review.sample.labelled:
        warn("labelled frames stay; DELETE /review removes them")


async def _make(engine: Engine, session: Session, make: Callable[[], State]) -> State:
    """A whole model's state takes its turn with the other large jobs, and so does a new fit."""
    if not (session.trains_whole_model or session.state.labelled_part.memory.fit):
        return make()
    cost = engine.memory.whole_state_bytes * session.trains_whole_model
    return await engine.decoders.run(session.name, cost, make)
