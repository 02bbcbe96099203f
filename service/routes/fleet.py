"""Routes about many streams at once."""

import asyncio
import time
from collections import Counter
from datetime import tzinfo
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request

from m2a.errors import M2AError
from m2a.tracking.periods import time_zone
from service.errors import Refusal, StoreError
from service.models.lineup import merged
from service.routes.parameters import Ready
from service.routes.settings import change_stream, names_apart
from service.runtime.engine import Engine
from service.schemas import (
    CameraList,
    ChangedStreams,
    SettingsChange,
    StreamPage,
    StreamSummary,
    Total,
)
from service.sessions.maintenance import sync_listing
from service.sessions.overview import a_few_at_once
from service.status import STATUSES, TROUBLES, StatusName

router = APIRouter(tags=["streams"])
CHANGES_AT_ONCE = 2
LONGEST_PATTERN = 200


@router.get("/streams")
async def list_streams(
    request: Request,
    engine: Ready,
    after: Annotated[str, Query(description="the `next` of the page before")] = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    search: Annotated[str, Query(description="a part of the name, in any letter case")] = "",
    status: Annotated[
        Literal[StatusName, "trouble"] | None, Query(description="only those that have it")
    ] = None,
    order: Annotated[Literal["name", "status"], Query(description="status: worst first")] = "name",
    today: Annotated[bool, Query(description="adds `today`, `places` and `now`")] = False,
    timezone: Annotated[str | None, Query(description="of that day; else --timezone")] = None,
) -> StreamPage:
    """Every server's streams. While the store is down, those that this one knows."""
    sessions, part = engine.sessions, search.strip().lower()
    try:
        await sync_listing(sessions)
        savings = (session.saving for session in sessions.in_memory.values())
        store_failing = any(saving.is_refused and saving.at_risk for saving in savings)
    except StoreError:
        store_failing = True
    known = dict.fromkeys(sessions.overview.cameras, time.time()) | sessions.stored
    changed = {name: at for name, at in known.items() if part in name.lower()}
    rows = await asyncio.to_thread(sessions.overview.rows, changed)

    def place(row: StreamSummary) -> str:
        rank = STATUSES.index(row.status) if row.status else 0
        return f"{rank:02}/{row.stream}" if order == "status" else row.stream

    wanted = TROUBLES if status == "trouble" else (status,)
    listed = (row for row in rows if not status or row.status in wanted)
    page = sorted((row for row in listed if place(row) > after), key=place)
    counts = Counter(row.status for row in rows)
    if today:
        await _add_today(
            engine, page[:limit], changed, time_zone(timezone or engine.options.timezone)
        )
    site = request.app.state.server.site
    return StreamPage(
        streams=page[:limit],
        next=place(page[limit - 1]) if len(page) > limit else None,
        counts={each: counts[each] for each in STATUSES},
        trouble=sum(counts[each] for each in TROUBLES),
        store_failing=store_failing,
        cameras_error=site and site.error,
    )


async def _add_today(
    engine: Engine, rows: list[StreamSummary], changed: dict[str, float], zone: tzinfo
) -> None:
    sums = await engine.sessions.today.of({row.stream: changed[row.stream] for row in rows}, zone)
    for row in rows:
        if row.stream in sums:
            row.today = [
                Total(place=place, direction=direction, label=label, count=count)
                for (place, direction, label), count in sorted(sums[row.stream].items())
            ]
        session = engine.sessions.in_memory.get(row.stream)
        row.places = session.state.settings.place_names if session else []
        row.now = session.activity.reading if session else None


@router.get("/cameras")
async def list_cameras(request: Request, engine: Ready) -> CameraList:
    """Those of `--cameras`, in the file's order."""
    site, cameras = request.app.state.server.site, engine.sessions.overview.cameras
    return CameraList(
        file=site and site.file.name, error=site and site.error, cameras=list(cameras.values())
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
    _check_before_any_is_changed(engine, changes)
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


def _check_before_any_is_changed(engine: Engine, changes: dict[str, Any]) -> None:
    """One of the models must take them. Another's streams are then named as failed."""
    choice, rest = names_apart(changes)
    errors = []
    for name in engine.lineup.models:
        try:
            pair = engine.lineup.exact_pair(merged({"model": name}, choice))
            pair.start.state.settings.changed(rest, pair.model)
            return
        except M2AError as error:
            errors.append(error)
    raise errors[0]
