"""Routes for a stream's settings, and the models that it runs on."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fastapi import APIRouter

from m2a.settings import SETTINGS
from m2a.state.stream import with_settings
from service.errors import Refusal
from service.models.lineup import merged
from service.notices import warn
from service.routes.parameters import Ready, StreamName
from service.routes.streams import made, require, settings_of
from service.runtime.engine import Engine
from service.schemas import (
    MODEL_NAMES,
    ChangedFamily,
    Choice,
    FamilyChoice,
    SettingsChange,
    StreamSettings,
)
from service.sessions.session import Session

router = APIRouter(tags=["streams"])


@router.get("/settings")
async def get_settings(engine: Ready, stream: StreamName) -> StreamSettings:
    """For a stream that doesn't exist yet, what it would start with."""
    async with engine.sessions.locked(stream) as session:
        return settings_of(engine, session)


@router.patch("/settings")
async def change_settings(
    change: SettingsChange, engine: Ready, stream: StreamName
) -> StreamSettings:
    """A new `model`, `method`, `layers` or `optimizer` starts from the source weights."""
    return await change_stream(engine, stream, change.model_dump(exclude_unset=True))


@router.delete("/settings/{name}")
async def unset_setting(name: str, engine: Ready, stream: StreamName) -> StreamSettings:
    """Back to what a new stream has: the server's flag, or else a default that may improve."""
    if name in MODEL_NAMES:
        return await change_stream(engine, stream, {name: ""}, create=False)
    return await change_stream(engine, stream, {}, unset=[name], create=False)


@router.get("/family")
async def get_family(engine: Ready, stream: StreamName) -> FamilyChoice:
    async with engine.sessions.locked(stream) as session:
        return FamilyChoice(family=session.state.settings.family)


@router.put("/family", response_model=ChangedFamily)
async def set_family(choice: FamilyChoice, engine: Ready, stream: StreamName) -> FamilyChoice:
    """What was learned stays."""
    await change_stream(engine, stream, choice.model_dump())
    return choice


async def change_stream(
    engine: Engine,
    stream: str,
    changes: dict[str, Any],
    *,
    unset: Sequence[str] = (),
    create: bool = True,
) -> StreamSettings:
    async with engine.sessions.editing(stream, create=create) as session:
        if not create:
            require(session)
        await change_settings_of(engine, session, changes, unset)
        return settings_of(engine, session)


async def change_settings_of(
    engine: Engine, session: Session, changes: dict[str, Any], unset: Sequence[str] = ()
) -> None:
    """All is checked against the model that it will have, before anything changes."""
    choice, changes = _chosen_models(engine, session, changes)
    pair = engine.lineup.pair_for(session.name, merged(session.choice, choice))
    before = session.state.settings
    edited, flags = before.edited(changes), pair.start.state.settings.choices
    changes = {**edited, **{name: flags[name] for name in unset if name in flags}}
    settings = before.unset(unset, pair.model).changed(changes, pair.model)
    await engine.sessions.allow(session, settings)  # before a whole model's state is made
    if choice:
        await engine.sessions.choose(session, choice)
        settings = session.state.settings.unset(unset, pair.model).changed(changes, pair.model)
    change = partial(with_settings, session.model, session.state, settings)
    await engine.sessions.install(session, await made(engine, session, change))
    session.chosen = (session.chosen | edited.keys()) - set(unset)
    if changes.get("review_frames") == 0 and session.review.sample.labelled:
        warn("labelled frames stay; DELETE /review removes them")


def names_apart(changes: dict[str, Any]) -> tuple[Choice, dict[str, Any]]:
    rest = dict(changes)
    return {name: rest.pop(name) for name in MODEL_NAMES if name in rest}, rest


def _chosen_models(
    engine: Engine, session: Session, changes: dict[str, Any]
) -> tuple[Choice, dict[str, Any]]:
    """Settings that are read and all written back choose only the names that were edited."""
    choice, rest = names_apart(changes)
    if rest.keys() == SETTINGS.keys():
        shown = engine.lineup.names(engine.sessions.overview.choice(session.name))
        choice = {name: value for name, value in choice.items() if value != shown[name]}
    if choice:
        lineup, name = engine.lineup, session.name
        wanted = merged(lineup.choice_for(name, session.choice), choice)
        if lineup.exact_pair(wanted) is not lineup.pair_for(name, wanted):
            raise Refusal(409, f"the file of cameras gives {session.name} its models; edit that")
    return choice, rest
