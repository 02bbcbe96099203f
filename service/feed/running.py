"""Running the cameras side by side, and ending the process."""

import os
import signal
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import NoReturn

import httpx

from m2a.errors import M2AError
from service.feed.cameras import Camera
from service.feed.events.publisher import Publisher, flush
from service.feed.events.settings import EventSettings
from service.feed.feeding import feed
from service.feed.printing import say


def on_stop_signals(end: Callable[[int], object]) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: end(128 + number))


def run_cameras(
    cameras: Sequence[Camera], http: httpx.Client, settings: EventSettings, flush_seconds: float
) -> NoReturn:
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
    on_stop_signals(os._exit)
    if stopped is None:
        delivered = flush(publishers, flush_seconds)
        stopped = int(not delivered or len(finished) < len(cameras))
    else:  # a reader that has stalled would block the flush's notices for ever
        flushing = threading.Thread(target=flush, args=[publishers, flush_seconds], daemon=True)
        flushing.start()
        flushing.join(flush_seconds + 1)
    # Every line is flushed as it is printed, and a decoder's thread can't be interrupted.
    os._exit(stopped)
