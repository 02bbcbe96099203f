"""What happens around every request: its id, auth, the body's limits, the log and the count."""

import logging
import re
import secrets
import time
from dataclasses import dataclass, field

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.auth import authorize
from service.errors import CLIENT_LEFT, Refusal, as_response
from service.monitoring.logs import log, request_fields
from service.notices import Notices, request_notices
from service.pacing import RefusalPacing
from service.server import Server

CALLERS_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)


@dataclass
class EveryRequest:
    app: ASGIApp
    server: Server
    pacing: RefusalPacing = field(default_factory=RefusalPacing)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        request, started, notices = Request(scope), time.monotonic(), Notices()
        given = request.headers.get("x-request-id", "")
        request_id = given if CALLERS_ID.fullmatch(given) else secrets.token_hex(8)
        request_fields.set({"request_id": request_id})
        request_notices.set(notices)
        start: Message = {}
        sent = False

        async def send_with_headers(message: Message) -> None:
            """The start waits for the body, which a warning lengthens."""
            nonlocal start, sent
            if message["type"] == "http.response.start":
                start = message
                return
            if not sent:
                MutableHeaders(scope=start).update(
                    {"X-Request-ID": request_id, "X-Content-Type-Options": "nosniff"}
                )
                if notices.warnings:
                    notices.add_to(start, message)
                if request.method != "GET" and 400 <= start["status"] < CLIENT_LEFT:
                    await self.pacing.wait(int(request.headers.get("content-length", 0)))
                sent = True
                await send(start)
            await send(message)

        try:
            authorize(request, self.server.options)
            await self.app(scope, self.server.bodies.limited(request, receive), send_with_headers)
        except Exception as error:
            if not isinstance(error, Refusal):
                log.exception("request failed")
            if not sent:
                await as_response(error)(scope, receive, send_with_headers)
        finally:
            status = start["status"] if sent else CLIENT_LEFT
            self._record(request, status, notices.warnings, time.monotonic() - started)

    def _record(self, request: Request, status: int, warnings: list[str], seconds: float) -> None:
        route = getattr(request.scope.get("route"), "path", "other")
        self.server.metrics.requests.labels(route, status).inc()
        polled = request.method == "GET" and status in (200, 304, 503)
        fields = {"method": request.method, "path": request.scope["path"][:200], "status": status}
        fields["ms"] = round(1000 * seconds, 1)
        if warnings:
            log.warning("request", extra=fields | {"warnings": warnings})
        else:
            log.log(logging.DEBUG if polled else logging.INFO, "request", extra=fields)
