"""Running the cameras side by side, and ending the process."""

import math
import os
import resource
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from m2a.client import Client
from m2a.errors import M2AError
from m2a.media.video.addresses import keep_off_the_proxy
from service.feed.cameras import Camera
from service.feed.events.options import EventOptions
from service.feed.events.publisher import Publisher, Publishers
from service.feed.feeding import feed
from service.feed.notices import say
from service.feed.remote import Remote
from service.feed.sender import Sender

NOTICE_SECONDS = 1  # a reader that has stalled would block the last notices for ever
POLL_SECONDS = 0.05


def run_cameras(
    cameras: Sequence[Camera], url: str, options: EventOptions, *, keep_running: bool = False
) -> NoReturn:
    stops: list[int] = []  # the exit status for each reason to end early
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: stops.append(128 + number))
    allow_many_files()
    for camera in cameras:
        keep_off_the_proxy(camera.source)
    client = Client(url, patience=0)
    publishers = Publishers(options, options.save_frames, is_noted=False)
    finished: list[Camera] = []

    def run(camera: Camera, publisher: Publisher) -> None:
        try:
            feed(camera, Sender(camera, Remote(camera, client, publisher)))
            finished.append(camera)
        except BrokenPipeError:  # whoever read the predictions has had enough
            if not stops:
                stops.append(0)
        except (M2AError, OSError) as error:
            say(camera.stream, f"error: {error}")
        finally:
            publisher.finish()

    feeds = [_started(run, *pair) for pair in zip(cameras, publishers.add(cameras), strict=True)]
    _wait(lambda: stops or not any(thread.is_alive() for thread in feeds))
    flushing = _started(publishers.close)
    # Only a second signal ends the wait for the last events.
    _wait(lambda: len(stops) > 1 or not flushing.is_alive(), options.flush_seconds + NOTICE_SECONDS)
    losses: list[bool] = []
    _started(lambda: losses.append(publishers.give_up())).join(NOTICE_SECONDS)
    failed = losses != [False] or len(finished) < len(cameras)
    status = stops[0] if stops else int(failed)
    if keep_running and not failed:
        _wait(lambda: stops)
    # Every line is flushed as it is printed, and a decoder's thread can't be interrupted.
    os._exit(status)


def _started(work: Callable[..., object], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _wait(until: Callable[[], object], seconds: float = math.inf) -> None:
    """By polling, since a signal's handler can take no lock."""
    deadline = time.monotonic() + seconds
    while not until() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def allow_many_files() -> None:
    """Each camera holds a few sockets, and the usual soft limit is 1,024."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
