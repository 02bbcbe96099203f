"""What routes have in common: the engine, the stream's name, and a word on unknown parameters."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request
from fastapi.dependencies.models import Dependant

from m2a.cli import STREAM_NAME
from m2a.media.frame import LATEST_TIME
from m2a.media.roi import parse_roi
from service.errors import Refusal
from service.monitoring.logs import request_fields
from service.notices import request_notices, warn_of_ignored
from service.runtime.engine import Engine
from service.server import Server

STREAM_HEADER = "X-M2A-Stream"
SENT_BACK = ("/settings", "/family")  # clients read these, and write them back as they are


async def ready_engine(request: Request) -> Engine:
    server: Server = request.app.state.server
    if server.engine is None or server.draining:
        reason = "draining" if server.draining else "loading its model"
        raise Refusal(503, f"the server is {reason}; retry shortly")
    return server.engine


async def _stream_name(
    request: Request,
    stream: Annotated[str, Query(pattern=STREAM_NAME)] = "default",
    header: Annotated[
        str | None,
        Header(alias=STREAM_HEADER, pattern=STREAM_NAME, description="in place of `stream`"),
    ] = None,
) -> str:
    names = {*request.query_params.getlist("stream"), *request.headers.getlist(STREAM_HEADER)}
    if len(names) > 1:  # a proxy may have routed by another one than this server would take
        raise Refusal(400, f"the request names {len(names)} streams; give `stream` once")
    request_fields.get()["stream"] = header or stream
    return header or stream


async def _overrides(
    roi: Annotated[
        str | None,
        Query(description="left,top,right,bottom in shares, or null, over the stream's setting"),
    ] = None,
    threshold: Annotated[
        float | None, Query(ge=0, le=1, description="over the stream's setting")
    ] = None,
) -> dict[str, Any]:
    """Settings for one request, since a camera's key can't change the stream's."""
    overrides: dict[str, Any] = {} if threshold is None else {"threshold": threshold}
    return overrides | ({"roi": parse_roi(roi)} if roi else {})


async def _times(
    times: Annotated[
        str | None, Query(description="when each frame was taken, in Unix seconds, as a,b,c")
    ] = None,
) -> list[float] | None:
    try:
        found = [float(each) for each in times.split(",")] if times else []
    except ValueError:
        found = [-1]
    if not all(0 <= each < LATEST_TIME for each in found):
        raise Refusal(400, "times must be Unix seconds, not milliseconds, with commas between them")
    return found or None


def names_a_stream(request: Request) -> bool:
    return "stream" in request.query_params or STREAM_HEADER in request.headers


async def note_unknown_parameters(request: Request) -> None:
    """A misspelt name would silently give its default. Released clients may send any, though."""
    if request.query_params:
        route = request.scope["route"]
        known = sorted(set(_query_names(route.dependant)))
        advice = f"this route takes {', '.join(known) or 'none'}"
        # Any route takes `stream`, for a proxy to route by.
        warn_of_ignored("query parameter", request.query_params, [*known, "stream"], advice)
        request_notices.get().in_body = not (request.method == "GET" and route.path in SENT_BACK)


def _query_names(dependant: Dependant) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for each in dependant.dependencies:
        yield from _query_names(each)


Overrides = Annotated[dict[str, Any], Depends(_overrides)]
Times = Annotated[list[float] | None, Depends(_times)]
Teach = Annotated[bool, Query(description="false has a label only score the stream")]
Ready = Annotated[Engine, Depends(ready_engine)]
StreamName = Annotated[str, Depends(_stream_name)]
