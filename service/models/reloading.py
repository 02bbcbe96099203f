"""Replacing a model while it serves: load and warm the new one, move the streams, free the old."""

import asyncio
import gc
from dataclasses import replace

from m2a.errors import M2AError, ModelError
from m2a.models.hardware import return_freed_memory
from service.errors import Refusal
from service.models.comparing import compare
from service.models.lineup import Lineup, Served
from service.monitoring.logs import log
from service.runtime.engine import Engine
from service.schemas import Comparison, Reloaded
from service.sessions.overview import a_few_at_once
from service.threads import background_threads

MOVES_AT_ONCE = 2
UNTAUGHT = (
    " What /feedback has taught stays with the old weights, since it keeps no frames. Teach the "
    "{} streams in `untaught` again."
)
_loading = background_threads(1, "reload")


async def reload(engine: Engine, name: str) -> Reloaded:
    try:
        return await _replace(engine, name)
    finally:
        await asyncio.to_thread(_free_memory)


async def _replace(engine: Engine, name: str) -> Reloaded:
    sessions, old = engine.sessions, engine.lineup.models[name].model
    lineup = await asyncio.get_running_loop().run_in_executor(_loading, _load, engine.lineup, name)
    new, untaught = lineup.models[name].model, _taught_without_frames(engine, name)
    engine.persistence.lineup = replace(lineup, assigned=engine.lineup.assigned)

    async def move(stream: str) -> None:
        if stream in sessions.in_memory:
            await sessions.refresh(stream)

    moving = [s.name for s in sessions.in_memory.values() if name in s.pair.names.values()]
    await a_few_at_once(move, moving, MOVES_AT_ONCE)
    sessions.live.forget_answers_of(old)
    sessions.overview.reread()
    changed = new.fingerprint != old.fingerprint
    log.info("reloaded", extra={"model": name, "was": old.fingerprint, "now": new.fingerprint})
    streams = await compare(engine, name, old, new) if changed else []
    return Reloaded(
        name=name,
        fingerprint=new.fingerprint,
        was=old.fingerprint,
        changed=changed,
        sentence=_sentence(changed, streams)
        + UNTAUGHT.format(len(untaught)) * bool(changed and untaught),
        untaught=untaught * changed,
        streams=streams,
    )


def _load(lineup: Lineup, name: str) -> Lineup:
    old = lineup.models[name]
    try:
        new = Served.load(old.source, lineup.options)
        if new.model.task is not old.model.task:
            raise ModelError(
                f"it is for {new.model.task.name}, and its streams for {old.model.task.name}; "
                "restart the server to change that"
            )
        return lineup.with_model(name, new)
    except (M2AError, OSError) as error:
        reason = str(error)
    except Exception as error:  # a damaged file can make its library raise anything
        log.exception("a model failed to load")
        reason = f"{type(error).__name__}: {error}"
    log.error("the old model goes on", extra={"model": name, "reason": reason})
    raise Refusal(409, f"the old {name} goes on, since the new one doesn't load: {reason}")


def _taught_without_frames(engine: Engine, name: str) -> list[str]:
    """The streams in memory that have had more labels for that model than their reviews keep."""
    return sorted(
        session.name
        for session in engine.sessions.in_memory.values()
        if name == session.pair.labelled_name
        and len(session.state.labelled_part.memory.examples) > len(session.review.sample.labelled)
    )


def _sentence(changed: bool, streams: list[Comparison]) -> str:
    if not changed:
        return "The weights are the same as before, so each stream keeps what it has learned."
    if not streams:
        return "The new model answers. No stream has labelled frames to compare the two on."
    worse = sum(each.new < each.old for each in streams)
    return (
        f"The new model answers. It does worse than the old one on {worse} of the {len(streams)} "
        "streams that have labels."
    )


def _free_memory() -> None:
    """A model has cycles, and the first ones were frozen with the rest of the program."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    return_freed_memory()
