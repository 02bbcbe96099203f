"""`m2a serve`: serve a model that adapts to its cameras."""

import asyncio
import os
import sys
from contextlib import suppress
from types import FrameType

import uvicorn
import uvloop

from m2a.cli import errors_as_one_line, parse_options
from m2a.models.arguments import REPEATED_FLAGS
from m2a.models.hardware import keep_freed_memory, limit_heaps
from service.app import create_app
from service.config import Options
from service.monitoring.logs import log, start_logging
from service.server import Server

LAST_REQUESTS_SECONDS = 5
# The worker takes the GIL again after each operation, and would wait Python's 5 ms each time.
SWITCH_SECONDS = 0.0002


class Listener(uvicorn.Server):
    """Goes on answering probes while the server drains."""

    def __init__(self, server: Server) -> None:
        options = server.options
        config = uvicorn.Config(
            create_app(server),
            options.host,
            options.port,
            log_config=None,
            access_log=False,
            timeout_keep_alive=75,  # longer than clients' and proxies', so that they close first
            timeout_graceful_shutdown=LAST_REQUESTS_SECONDS,
        )
        super().__init__(config)
        self.server = server
        self.unsaved: list[str] = []
        self._loop = asyncio.get_running_loop()
        self._stopping: object = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._stopping or not self.server.engine:  # asked twice, or nothing to keep yet
            os._exit(128 + sig)
        self._stopping = asyncio.run_coroutine_threadsafe(self._stop(), self._loop)

    async def _stop(self) -> None:
        log.info("draining")
        try:
            self.unsaved = await self.server.drain()
        finally:
            self.should_exit = True


async def serve(options: Options) -> int:
    """The exit status, which is 1 if any stream's state is lost."""
    server = Server(options)
    listener = Listener(server)
    listening = asyncio.create_task(listener.serve())
    try:
        while not listener.started:  # a port that is taken shows before a long download
            await asyncio.sleep(0.01)
        await server.load()
        await listening
        lost = listener.unsaved or await server.drain()  # for what the last requests changed
        if lost:
            log.error("streams could not be saved", extra={"streams": lost})
        log.info("stopped")
        return 1 if lost else 0
    finally:
        listener.should_exit = True
        with suppress(asyncio.CancelledError):
            await listening


@errors_as_one_line()
def main() -> None:
    options = parse_options(Options, REPEATED_FLAGS | {"model": "\n"})
    options.stream_defaults()  # a wrong setting shows before a long download
    start_logging(options.log_level)
    keep_freed_memory()
    if options.cameras:
        limit_heaps()
    sys.setswitchinterval(SWITCH_SECONDS)
    if status := uvloop.run(serve(options)):
        sys.exit(status)


if __name__ == "__main__":
    main()
