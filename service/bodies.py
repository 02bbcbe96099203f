"""How large a request's body may be, and how slowly it may arrive."""

import asyncio
import re

from starlette.requests import Request
from starlette.types import Message, Receive

from service.config import MB, Options
from service.errors import Refusal

UPLOADS = re.compile(r"/predict|/feedback|/views|/v2/.*/infer")
OTHER_BODY_BYTES = 64 << 10
BODY_SECONDS = 300
LEAST_BYTES_A_SECOND = 1000  # a slower trickle counts as stalled


class Bodies:
    def __init__(self, options: Options) -> None:
        self.stall_seconds = options.stall_seconds
        self.upload_bytes = self.snapshot_bytes = int(options.max_request_mb * MB)
        self._awaited: set[asyncio.Timeout] = set()
        self._ended = False

    def end_all(self) -> None:
        """Refuse the bodies that are still arriving, so that none holds up the server's exit."""
        self._ended = True
        for timeout in self._awaited:
            if not timeout.expired():
                timeout.reschedule(0)

    def limited(self, request: Request, receive: Receive) -> Receive:
        path = request.scope["path"]
        limit = self.upload_bytes if UPLOADS.fullmatch(path) else OTHER_BODY_BYTES
        limit = self.snapshot_bytes if path == "/restore" else limit
        too_large = Refusal(
            413, f"the request is over {limit:,} bytes; send fewer or smaller files"
        )
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        clock = asyncio.get_running_loop().time
        received, whole = 0, False
        patience, time_left = self.stall_seconds, float(BODY_SECONDS)

        async def receive_within_limits() -> Message:
            """Only the time spent waiting for the client counts against it."""
            nonlocal received, whole, patience, time_left
            if whole:
                return await receive()
            asked = clock()
            message = await self._within(
                min(patience, time_left), receive, late=time_left < patience
            )
            size, waited = len(message.get("body", b"")), clock() - asked
            received, whole = received + size, not message.get("more_body")
            patience = min(patience - waited + size / LEAST_BYTES_A_SECOND, self.stall_seconds)
            time_left -= waited
            if received > limit:
                raise too_large
            return message

        return receive_within_limits

    async def _within(self, seconds: float, receive: Receive, late: bool) -> Message:
        timeout = asyncio.timeout(0 if self._ended else seconds)
        try:
            async with timeout:
                self._awaited.add(timeout)
                return await receive()
        except TimeoutError:
            if self._ended:
                raise Refusal(503, "the server is draining; retry shortly") from None
            problem = f"took over {BODY_SECONDS}" if late else f"stalled for {self.stall_seconds:g}"
            raise Refusal(408, f"the body {problem} s; send it again") from None
        finally:
            self._awaited.discard(timeout)
