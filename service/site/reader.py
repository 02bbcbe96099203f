"""One camera's process. It runs the feeder's code, and hands pixels to the server as they are.

A decoder that hangs or crashes takes only this process with it.
"""

import multiprocessing
import os
import pickle
import signal
import socket
import threading
import traceback
from contextlib import suppress
from typing import Any, NamedTuple

from m2a.errors import DataError, M2AError
from m2a.media.video.addresses import keep_off_the_proxy
from service.feed.cameras import Camera
from service.feed.feeding import feed
from service.feed.notices import send_notices_to
from service.feed.sender import Outgoing, Sender


class Ended(NamedTuple):
    error: Exception | None = None


class Channel:
    """Between two of our own processes. Pickle writes and reads an array without copying it."""

    def __init__(self, connection: socket.socket) -> None:
        self._in, self._out = connection.makefile("rb"), connection.makefile("wb")
        self._connection, self._writing = connection, threading.Lock()

    def put(self, message: object) -> None:
        with self._writing:
            pickle.dump(message, self._out, protocol=5)
            self._out.flush()

    def get(self) -> Any:
        return pickle.load(self._in)

    def hang_up(self) -> None:
        """From any thread. It ends a `get` that is waiting."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._in.close()
        self._out.raw.close()  # what is left in the buffer has no reader


class ToServer(Channel):
    """It sends frames, a lost connection's error, a notice's text, and at last `Ended`."""

    def send(self, frames: list[Outgoing]) -> float | None:
        self.put(frames)
        reply: float | M2AError | None = self.get()
        if isinstance(reply, M2AError):
            raise reply
        return reply

    def note_loss(self, error: DataError) -> None:
        self.put(error)


def read(camera: Camera, connection: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the server's children too
    threading.excepthook = _crash
    server = ToServer(connection)
    send_notices_to(lambda _, message: server.put(message))
    keep_off_the_proxy(camera.source)
    threading.Thread(target=_feed, args=(camera, server)).start()
    if parent := multiprocessing.parent_process():
        parent.join()  # which kills this process when it is done, unless it is killed itself
    os._exit(0)


def _feed(camera: Camera, server: ToServer) -> None:
    try:
        feed(camera, Sender(camera, server))
        server.put(Ended())
    except M2AError as error:
        server.put(Ended(error))


def _crash(failure: threading.ExceptHookArgs) -> None:
    """Without the error's own text, which may hold the camera's password."""
    if not issubclass(failure.exc_type, EOFError | ConnectionError):  # the server has hung up
        traceback.print_tb(failure.exc_traceback)
    os._exit(1)
