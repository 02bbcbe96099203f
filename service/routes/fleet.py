"""Routes about many streams at once."""

import asyncio
from collections import Counter
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from m2a.errors import M2AError
from service.errors import Refusal, StoreError
from service.routes.parameters import Ready
from service.routes.streams import change_stream
from service.schemas import ChangedStreams, SettingsChange, StreamPage, StreamSummary
from service.sessions.maintenance import sync_listing
from service.sessions.overview import a_few_at_once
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
    sessions, part = engine.sessions, search.strip().lower()
    try:
        await sync_listing(sessions)
        savings = (session.saving for session in sessions.in_memory.values())
        store_failing = any(saving.is_refused and saving.at_risk for saving in savings)
    except StoreError:
        store_failing = True
    changed = {name: at for name, at in sessions.stored.items() if part in name.lower()}
    rows = await asyncio.to_thread(sessions.overview.rows, changed)

    def place(row: StreamSummary) -> str:
        rank = STATUSES.index(row.status) if row.status else 0
        return f"{rank:02}/{row.stream}" if order == "status" else row.stream

    wanted = TROUBLES if status == "trouble" else (status,)
    listed = (row for row in rows if not status or row.status in wanted)
    page = sorted((row for row in listed if place(row) > after), key=place)
    counts = Counter(row.status for row in rows)
    return StreamPage(
        streams=page[:limit],
        next=place(page[limit - 1]) if len(page) > limit else None,
        counts={each: counts[each] for each in STATUSES},
        trouble=sum(counts[each] for each in TROUBLES),
        store_failing=store_failing,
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
    sessions, changes = engine.sessions, change.model_dump(exclude_unset=True)
    engine.persistence.start.state.settings.changed(changes, engine.model)  # before any is changed
    await sync_listing(sessions)
    names = sorted(name for name in sessions.stored if fnmatchcase(name, match))
    if not names:
        raise Refusal(404, f"no stream's name matches {match!r}; GET /streams lists them")
    failed: dict[str, str] = {}

    async def change_one(name: str) -> None:
        """A stream that wasn't in memory may be another server's, so it doesn't stay here."""
        was_here = name in sessions.in_memory
        try:
            await change_stream(engine, name, changes, create=False)
        except (Refusal, M2AError) as error:
            failed[name] = str(getattr(error, "detail", error))
        session = sessions.in_memory.get(name)
        if session and not (was_here or session.saving.at_risk):
            sessions.eviction.evict(session)

    await a_few_at_once(change_one, names, CHANGES_AT_ONCE)
    return ChangedStreams(changed=[name for name in names if name not in failed], failed=failed)
