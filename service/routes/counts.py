"""What has crossed a stream's lines and zones, by period."""

import asyncio
import json
import math
from collections.abc import Iterable
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from m2a.tracking.periods import LONGEST_PERIOD, read_time, time_zone
from m2a.tracking.table import Row, as_csv
from service.errors import Refusal
from service.routes.parameters import Ready, StreamName
from service.routes.streams import require
from service.schemas import CountRows
from service.sessions.totals import table_of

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
        table = await persistence.call_store("load", table_of, *arguments)

    def write() -> Response:
        rows = table.rows(settings.place_names, zone) if table else []
        return _as_file(stream, rows) if format == "csv" else _as_json(rows)

    return await asyncio.to_thread(write)


def _as_json(rows: Iterable[Row]) -> Response:
    """Row by row, so that a long reply doesn't stall the event loop."""
    written = ",".join(json.dumps(row._asdict(), separators=(",", ":")) for row in rows)
    return Response(f'{{"counts":[{written}]}}', media_type="application/json")


def _as_file(stream: str, rows: Iterable[Row]) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{stream}-counts.csv"'}
    return Response(as_csv(Row._fields, rows), headers=headers, media_type="text/csv")
