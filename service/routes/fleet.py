"""Routes about many streams at once."""

import asyncio
from collections import Counter
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query

from m2a.errors import M2AError
from service.errors import Refusal, StoreError
from service.routes.parameters import Ready
from service.routes.streams import change_stream
from service.runtime.engine import Engine
from service.schemas import ChangedStreams, SettingsChange, StreamPage, StreamSummary
from service.sessions.maintenance import sync_listing
from service.sessions.overview import Row, a_few_at_once
from service.status import STATUSES, TROUBLES, StatusName

router = APIRouter(tags=["streams"])
CHANGES_AT_ONCE = 2
LONGEST_PATTERN = 200


@router.get("/streams")
async def list_streams(
    engine: Ready,
    after: Annotated[str, Query(description="the `next` of the page before")] = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    search: Annotated[str, Query(description="a part of the name, in any letter case")] = "",
    status: Annotated[
        Literal[StatusName, "trouble"] | None, Query(description="only those that have it")
    ] = None,
    order: Annotated[Literal["name", "status"], Query(description="status: worst first")] = "name",
) -> StreamPage:
    """Every server's streams. While the store is down, those that this one knows."""
    store_failing = False
    try:
        await sync_listing(engine.sessions)
    except StoreError:
        store_failing = True
    part = search.strip().lower()
    changed = {name: at for name, at in engine.sessions.stored.items() if part in name.lower()}
    found = await asyncio.to_thread(engine.sessions.overview.rows, changed)
    rows, statuses = {row.name: row for row in found}, {r.name: r.status.status for r in found}

    def place(name: str) -> str:
        rank = STATUSES.index(statuses[name]) if name in statuses else 0
        return f"{rank}/{name}" if order == "status" else name

    wanted = TROUBLES if status == "trouble" else (status,)
    listed = (name for name in changed if not status or statuses.get(name) in wanted)
    names = sorted((name for name in listed if place(name) > after), key=place)
    counts = Counter(statuses.values())
    return StreamPage(
        streams=[_summary(name, changed[name], rows.get(name)) for name in names[:limit]],
        next=place(names[limit - 1]) if len(names) > limit else None,
        counts={each: counts[each] for each in STATUSES},
        trouble=sum(counts[each] for each in TROUBLES),
        store_failing=store_failing or _has_unsavable(engine),
    )


@router.patch("/streams")
async def change_streams(
    change: SettingsChange,
    engine: Ready,
    match: Annotated[
        str, Query(max_length=LONGEST_PATTERN, description="names, such as tank-* or *")
    ],
) -> ChangedStreams:
    """Change the settings of every stream whose name matches. It makes no stream."""
    changes = change.model_dump(exclude_unset=True)
    engine.persistence.start.state.settings.changed(changes, engine.model)  # before any is changed
    await sync_listing(engine.sessions)
    names = sorted(name for name in engine.sessions.stored if fnmatchcase(name, match))
    if not names:
        raise Refusal(404, f"no stream's name matches {match!r}; GET /streams lists them")
    failed: dict[str, str] = {}

    async def change_one(name: str) -> None:
        try:
            await _change_in_passing(engine, name, changes)
        except (Refusal, M2AError) as error:
            failed[name] = str(getattr(error, "detail", error))

    await a_few_at_once(change_one, names, CHANGES_AT_ONCE)
    return ChangedStreams(changed=[name for name in names if name not in failed], failed=failed)


async def _change_in_passing(engine: Engine, name: str, changes: dict[str, Any]) -> None:
    """A stream that wasn't in memory may be another server's, so it doesn't stay here."""
    sessions = engine.sessions
    was_here = name in sessions.in_memory
    await change_stream(engine, name, changes, create=False)
    if not was_here and (session := sessions.in_memory.get(name)) and not session.saving.at_risk:
        sessions.eviction.evict(session)


def _has_unsavable(engine: Engine) -> bool:
    sessions = engine.sessions.in_memory.values()
    return engine.persistence.saves_fail and any(session.saving.at_risk for session in sessions)


def _summary(name: str, changed_at: float, row: Row | None) -> StreamSummary:
    known: dict[str, Any] = {}
    if row:
        last_frame = row.last_frame_at and datetime.fromtimestamp(row.last_frame_at, UTC)
        known = row.summary.model_dump() | vars(row.status) | {"last_frame": last_frame}
    return StreamSummary(stream=name, changed=datetime.fromtimestamp(changed_at, UTC), **known)
