"""What has crossed a stream's lines and zones, by period."""

import asyncio
import json
import math
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from m2a.tracking.periods import LONGEST_PERIOD, edges_of, midnight_before, read_time, time_zone
from m2a.tracking.table import Row, Table, as_csv
from m2a.tracking.tally import DAY, Day
from service.errors import Refusal
from service.routes.parameters import Ready, StreamName
from service.routes.streams import require
from service.schemas import CountRows
from service.sessions.ledger import Batch
from service.storage.base import Item
from service.storage.counts import Counts

router = APIRouter(tags=["streams"])
TIME = "Unix seconds or ISO 8601"
CSV = {"content": {"text/csv": {"schema": {"type": "string"}}}}


@router.get("/counts", response_model=CountRows, responses={200: CSV})
async def get_counts(
    engine: Ready,
    stream: StreamName,
    since: Annotated[str | None, Query(description=TIME)] = None,
    until: Annotated[str | None, Query(description=f"{TIME}; it is left out")] = None,
    every: Annotated[
        int | None, Query(ge=1, le=LONGEST_PERIOD, description="seconds; else there is one period")
    ] = None,
    timezone: Annotated[str | None, Query(description="else the server's --timezone")] = None,
    format: Literal["json", "csv"] = "json",
) -> Response:
    """Crossings by period, place, direction and class, with the seconds that were watched."""
    zone, persistence = time_zone(timezone or engine.options.timezone), engine.persistence
    first = read_time("since", since, zone).timestamp() if since else -math.inf
    last = read_time("until", until, zone).timestamp() if until else math.inf
    if first > last:
        raise Refusal(400, "since must come before until")
    async with engine.sessions.locked(stream) as session:
        settings = session.state.settings
    async with session.saving.lock:  # no batch is on its way to the store
        files = await persistence.call_store("list", persistence.counts.files, stream)
        if not files:
            require(session)
        arguments = persistence.counts, files, session.ledger.batches(), first, last, every, zone
        table = await persistence.call_store("load", _table, *arguments)

    def write() -> Response:
        rows = table.rows(settings.place_names, zone) if table else []
        return _as_file(stream, rows) if format == "csv" else _as_json(rows)

    return await asyncio.to_thread(write)


def _table(
    counts: Counts,
    files: dict[int, list[Item]],
    unsaved: list[Batch],
    since: float,
    until: float,
    every: int | None,
    zone: tzinfo,
) -> Table | None:
    known = {*files, *(number for batch in unsaved for number in batch.days)}
    numbers = sorted(n for n in known if max(since, n * DAY) < min(until, (n + 1) * DAY))
    table = None
    for number, day in _days(counts, files, unsaved, numbers):
        if not table:
            # Only periods longer than a day depend on a start before the first day with counts.
            if since == -math.inf or 0 < (every or 0) <= DAY:
                midnight = midnight_before(number * DAY + day.first_second, zone)
                since = max(since, midnight.timestamp())
            last = max(since, min(until, (numbers[-1] + 1) * DAY))
            table = Table(edges_of(since, last, every, zone))
        table.add(number, day)
    return table


def _days(
    counts: Counts, files: dict[int, list[Item]], unsaved: list[Batch], numbers: list[int]
) -> Iterator[tuple[int, Day]]:
    """Each as it is stored, with the batches that the store hasn't taken."""
    found = counts.read([files.get(number, []) for number in numbers])
    for number, stored in zip(numbers, found, strict=True):
        parts, taken = ([stored.day], stored.batches) if stored else ([], [])
        parts += [b.days[number] for b in unsaved if number in b.days and b.id not in taken]
        if parts:
            yield number, sum(parts[1:], parts[0])


def _as_json(rows: Iterable[Row]) -> Response:
    """Row by row, so that a long reply doesn't stall the event loop."""
    written = ",".join(json.dumps(row._asdict(), separators=(",", ":")) for row in rows)
    return Response(f'{{"counts":[{written}]}}', media_type="application/json")


def _as_file(stream: str, rows: Iterable[Row]) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{stream}-counts.csv"'}
    return Response(as_csv(Row._fields, rows), headers=headers, media_type="text/csv")
