"""Cameras that send single JPEGs to a server."""

import random
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from PIL import Image

from evaluation.speed.servers import Running
from evaluation.speed.subject import Timing, find_photos, picture
from m2a.errors import ServerError
from m2a.media import read_image

PICTURES = 64
FULL_HD = (1920, 1080)


def jpegs(size: tuple[int, int], photos: Path | None = None) -> list[bytes]:
    """Of that height and width. Photographs are taken from all over their folder."""
    if not photos:
        return [_jpeg(picture(number, size)) for number in range(PICTURES)]
    paths = find_photos(photos)
    chosen = (paths[number * len(paths) // PICTURES] for number in range(PICTURES))
    return [_jpeg(read_image(path).resize(size[::-1])) for path in chosen]


def fitting_jpegs(server: Running, photos: Path | None = None) -> list[bytes]:
    return jpegs(server.http.get("/model").json()["input_size"], photos)


def full_hd_jpegs(folder: Path) -> list[bytes]:
    """Small photographs are set side by side, since enlarged ones would be quicker to decode."""
    photos, frames = map(read_image, cycle(find_photos(folder))), []
    for _ in range(PICTURES):
        frame, top = Image.new("RGB", FULL_HD), 0
        while top < frame.height:
            left, heights = 0, []
            while left < frame.width:
                frame.paste(photo := next(photos), (left, top))
                left += photo.width
                heights.append(photo.height)
            top += min(heights)
        frames.append(_jpeg(frame))
    return frames


@dataclass(frozen=True)
class Load:
    cameras: int
    frames: list[bytes]
    may_be_refused: bool = False
    memory_seconds: float = 0.2  # between looks at the server's memory

    @property
    def streams(self) -> list[str]:
        return [f"camera-{number}" for number in range(self.cameras)]

    def apply(self, server: Running, seconds: float, interval: float = 0) -> Timing:
        """Each camera sends at its own phase of `interval`; with none, as soon as it is answered.

        The cameras share the server's cores, so they use the standard library's light client.
        """
        forms = [httpx.Request("POST", server.url, files={"files": frame}) for frame in self.frames]
        posts, refusals = [(form.read(), dict(form.headers)) for form in forms], list[str]()

        def camera(place: int, stream: str) -> list[float]:
            latencies: list[float] = []  # from when each frame was due
            due = started + interval * random.Random(place).random()
            with closing(HTTPConnection(urlsplit(server.url).netloc)) as http:
                while not latencies or due < started + seconds:
                    time.sleep(max(due - time.monotonic(), 0))
                    post = posts[(place + len(latencies)) % len(posts)]
                    http.request("POST", f"/predict?stream={stream}", *post)
                    content = (reply := http.getresponse()).read()
                    if reply.status != 200:
                        refusals.append(f"{server.name} answered {reply.status}: {content[:200]!r}")
                    latencies.append(time.monotonic() - due)
                    due = due + interval if interval else time.monotonic()
            return latencies

        with ThreadPoolExecutor(self.cameras) as threads:
            started, peak = time.monotonic(), 0
            running = [threads.submit(camera, *each) for each in enumerate(self.streams)]
            while wait(running, self.memory_seconds).not_done:
                peak = max(peak, server.memory())
            elapsed = time.monotonic() - started
        if refusals and not self.may_be_refused:
            raise ServerError(refusals[0])
        latencies = [latency for future in running for latency in future.result()]
        peak = max(peak, server.memory())
        return Timing(len(latencies) / elapsed, latencies, peak, len(refusals))

    def configure(self, server: Running, **settings: Any) -> None:
        for stream in self.streams:
            server.call("PATCH", "/settings", stream, json=settings)


def _jpeg(image: Image.Image) -> bytes:
    file = BytesIO()
    image.save(file, "JPEG", quality=90)
    return file.getvalue()
