"""A camera asks the same of each frame, so what FastAPI made of its parameters is kept."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from service.monitoring.logs import request_fields
from service.notices import request_notices
from service.routes.parameters import STREAM_HEADER, ready_engine

MOST_QUERIES, LONGEST_QUERY = 4096, 512

Handler = Callable[..., Coroutine[Any, Any, Response]]


class RepeatedRoute(APIRoute):
    """For an endpoint that takes the request, the engine, the stream, and else only the query."""

    def __init__(self, path: str, endpoint: Handler, **options: Any) -> None:
        @wraps(endpoint)
        async def noting(request: Request, engine: Any, **arguments: Any) -> Response:
            query, is_new = _query_of(request), arguments.get("times")
            if not (is_new or request_notices.get().warnings or len(query[0]) > LONGEST_QUERY):
                if len(self._known) >= MOST_QUERIES:
                    self._known.clear()
                self._known[query] = arguments
            return await endpoint(request=request, engine=engine, **arguments)

        self._known: dict[tuple[Any, ...], dict[str, Any]] = {}
        self._plain = endpoint
        super().__init__(path, noting, **options)

    def get_route_handler(self) -> Handler:
        usual = super().get_route_handler()

        async def handler(request: Request) -> Response:
            if not (arguments := self._known.get(_query_of(request))):
                return await usual(request)
            request_fields.get()["stream"] = arguments["stream"]
            return await self._plain(
                request=request, engine=await ready_engine(request), **arguments
            )

        return handler


def _query_of(request: Request) -> tuple[Any, ...]:
    return request.scope["query_string"], *dict.fromkeys(request.headers.getlist(STREAM_HEADER))
