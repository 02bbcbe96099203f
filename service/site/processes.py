"""Starting a camera's reader, and making sure that it ends."""

import multiprocessing
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import wait

from service.feed.cameras import Camera
from service.site import reader

BUFFER_BYTES = 8 << 20  # so that a frame crosses in few pieces; the system may allow less
DYING_SECONDS = 10

# Readers are forked from a process that has done their imports, and has no torch.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["m2a.__main__", reader.__name__])
_bookkeeping = threading.Lock()  # starting one process polls all the others


@contextmanager
def started_reader(camera: Camera, silence: float) -> Iterator[reader.Channel]:
    """Its channel raises `TimeoutError` after so many seconds of silence."""
    ours, theirs = socket.socketpair()
    ours.settimeout(silence)
    with ours, closing(reader.Channel(ours)) as channel:
        with theirs, _bookkeeping:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
            process = _processes.Process(target=reader.read, args=(camera, theirs))
            process.start()
        try:
            yield channel
        finally:
            process.kill()
            wait([process.sentinel], DYING_SECONDS)
            with _bookkeeping, suppress(ValueError):  # one that waits for a disk can't die
                process.close()
