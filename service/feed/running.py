"""Running the cameras side by side, and ending the process."""

import os
import resource
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NoReturn

import httpx

from m2a.errors import M2AError
from service.feed.cameras import Camera
from service.feed.containers import keep_off_the_proxy
from service.feed.events.publisher import Publisher, flush, give_up
from service.feed.events.settings import EventSettings
from service.feed.feeding import feed
from service.feed.printing import say

NOTICE_SECONDS = 1  # a reader that has stalled would block the last notices for ever


def on_stop_signals(end: Callable[[int], object]) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: end(128 + number))


def run_cameras(
    cameras: Sequence[Camera],
    http: httpx.Client,
    settings: EventSettings,
    flush_seconds: float,
    *,
    keep_running: bool = False,
) -> NoReturn:
    _allow_many_files()
    keep_off_the_proxy(camera.source for camera in cameras)
    publishers = [Publisher(camera, settings) for camera in cameras]
    finished: list[Camera] = []
    # An exit status, or None for a camera that has ended. A signal handler may use this queue.
    endings: SimpleQueue[int | None] = SimpleQueue()

    def run(camera: Camera, publisher: Publisher) -> None:
        try:
            feed(camera, http, publisher)
            finished.append(camera)
        except BrokenPipeError:  # whoever read the predictions has had enough
            endings.put(0)
        except (M2AError, OSError) as error:
            say(camera.stream, f"error: {error}")
        finally:
            publisher.finish()
            endings.put(None)

    on_stop_signals(endings.put)
    for pair in zip(cameras, publishers, strict=True):
        threading.Thread(target=run, args=pair, daemon=True).start()
    stopped = next((status for _ in cameras if (status := endings.get()) is not None), None)
    signals: SimpleQueue[int | None] = SimpleQueue()  # and None, once the flush is over
    on_stop_signals(signals.put)
    while not endings.empty():
        if status := endings.get():
            signals.put(status)

    def flush_all() -> None:
        flush(publishers, flush_seconds)
        signals.put(None)

    threading.Thread(target=flush_all, daemon=True).start()
    deadline = time.monotonic() + flush_seconds + NOTICE_SECONDS
    with suppress(Empty):
        while status := signals.get(timeout=max(0, deadline - time.monotonic())):
            if stopped:  # only a second signal ends the wait
                counting = threading.Thread(target=give_up, args=[publishers], daemon=True)
                counting.start()
                counting.join(NOTICE_SECONDS)
                break
            stopped = status
    if stopped is None:
        lost = any(courier.outbox for publisher in publishers for courier in publisher.couriers)
        stopped = int(lost or len(finished) < len(cameras))
        if keep_running and not stopped:
            signals.get()
    # Every line is flushed as it is printed, and a decoder's thread can't be interrupted.
    os._exit(stopped)


def _allow_many_files() -> None:
    """Each camera holds a few sockets, and the usual soft limit is 1,024."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
