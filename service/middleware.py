"""What happens around every request: its id, auth, the body's limit, the log and the count."""

import asyncio
import logging
import re
import secrets
import time
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.auth import authorize
from service.config import MB, Options
from service.errors import CLIENT_LEFT, Refusal, as_response
from service.monitoring.logs import log, request_fields
from service.monitoring.metrics import ServerMetrics

CALLERS_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
UPLOADS = re.compile(r"/predict|/feedback|/restore|/views|/v2/.*/infer")
OTHER_BODY_BYTES = 64 << 10
BODY_SECONDS = 300  # a stalled upload mustn't keep its slot in the queue


@dataclass
class EveryRequest:
    app: ASGIApp
    options: Options
    metrics: ServerMetrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        request, started, status = Request(scope), time.monotonic(), 0
        given = request.headers.get("x-request-id", "")
        request_id = given if CALLERS_ID.fullmatch(given) else secrets.token_hex(8)
        request_fields.set({"request_id": request_id})

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(
                    {"X-Request-ID": request_id, "X-Content-Type-Options": "nosniff"}
                )
            await send(message)

        try:
            authorize(request, self.options)
            await self.app(scope, self._limit_body(request, receive), send_with_headers)
        except Exception as error:
            if not isinstance(error, Refusal):
                log.exception("request failed")
            if not status:
                await as_response(error)(scope, receive, send_with_headers)
        finally:
            self._record(request, status or CLIENT_LEFT, time.monotonic() - started)

    def _limit_body(self, request: Request, receive: Receive) -> Receive:
        is_upload = UPLOADS.fullmatch(request.scope["path"])
        limit = int(self.options.max_request_mb * MB) if is_upload else OTHER_BODY_BYTES
        too_large = Refusal(
            413, f"the request is over {limit:,} bytes; send fewer or smaller files"
        )
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        received, deadline = 0, asyncio.get_running_loop().time() + BODY_SECONDS

        async def receive_within_limits() -> Message:
            nonlocal received, deadline
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise Refusal(408, f"the body took over {BODY_SECONDS} s to arrive") from None
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            if not message.get("more_body"):
                deadline = float("inf")
            return message

        return receive_within_limits

    def _record(self, request: Request, status: int, seconds: float) -> None:
        route = getattr(request.scope.get("route"), "path", "other")
        self.metrics.requests.labels(route, status).inc()
        polled = request.method == "GET" and status in (200, 304, 503)
        fields = {"method": request.method, "path": request.scope["path"][:200], "status": status}
        log.log(
            logging.DEBUG if polled else logging.INFO,
            "request",
            extra=fields | {"ms": round(1000 * seconds, 1)},
        )
