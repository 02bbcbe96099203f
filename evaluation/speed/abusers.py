"""Clients that take all they can of one of the server's resources, and ignore `Retry-After`."""

import base64
import multiprocessing
import os
import secrets
import socket
import struct
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from multiprocessing.synchronize import Event

import httpx

from evaluation.speed.load import jpegs
from evaluation.speed.subject import picture
from m2a.errors import ServerError
from m2a.media import encode_png

STREAM = "abuser"
Images = list[bytes]


@dataclass(frozen=True)
class Abuser:
    description: str
    request: Callable[[httpx.Client, Images, int], object]  # the number is the client's
    images: Callable[[], Images]
    clients: int = 1  # each repeats the request for ever
    flags: str = ""  # of the server


def blank_png(width: int, height: int) -> bytes:
    """Transparent, and written by hand, since Pillow would need the memory that the server does."""

    def chunk(kind: bytes, content: bytes) -> bytes:
        checksum = zlib.crc32(kind + content)
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)

    header = struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)
    rows = zlib.compress(bytes((1 + 4 * width) * height), 1)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def _frames(count: int) -> Callable[[], Images]:
    return lambda: list(islice(cycle(jpegs((240, 320))), count))


def _predict(http: httpx.Client, images: Images, client: int | str) -> None:
    files = [("files", image) for image in images]
    http.post("/predict", params={"stream": f"{STREAM}-{client}"}, files=files)


def _with_settings(
    settings: dict[str, object], http: httpx.Client, images: Images, client: int
) -> None:
    if http.patch("/settings", params={"stream": f"{STREAM}-{client}"}, json=settings).is_success:
        _predict(http, images, client)
    else:
        time.sleep(1)


def _stall(http: httpx.Client, images: Images, client: int) -> None:
    head = f"POST /predict?stream={STREAM}-{client} HTTP/1.1\r\nHost: localhost\r\n"
    with socket.create_connection((http.base_url.host, http.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Length: {128 << 20}\r\n\r\n".encode() + images[0][:100])
        connection.recv(1)


def _infer(http: httpx.Client, images: Images, client: int) -> None:
    data = [base64.b64encode(image).decode() for image in images]
    tensor = {"name": "images", "datatype": "BYTES", "shape": [len(data)], "data": data}
    body = {"inputs": [tensor], "parameters": {"sequence_id": f"{STREAM}-0"}}
    http.post("/v2/models/m2a/infer", json=body)


def _new_stream(http: httpx.Client, images: Images, client: int) -> None:
    _predict(http, images, secrets.token_hex(6))


ABUSERS = {
    "tall": Abuser("1 × 64,000,000 pixels", _predict, lambda: [blank_png(1, 64_000_000)], 2),
    "huge": Abuser("8,000 × 8,000 pixels", _predict, lambda: [blank_png(8000, 8000)], 8),
    "settings": Abuser(
        "costly settings",
        partial(_with_settings, {"views": 8, "steps": 16, "patches": 256}),
        _frames(32),
    ),
    "batch": Abuser("256 frames at once", _predict, _frames(256)),
    "decoding": Abuser(
        "30 4K PNGs at once", _predict, lambda: [encode_png(picture(0, (2160, 3840)))] * 30, 2
    ),
    "stall": Abuser("stalled uploads", _stall, _frames(1), 4),
    "v2": Abuser("a flood through /v2", _infer, _frames(32), 24),
    "streams": Abuser(
        "ever new streams", _new_stream, _frames(4), 8, "--budget auto --stream-memory-mb 5"
    ),
    "cotta": Abuser(
        "whole-model streams", partial(_with_settings, {"method": "cotta"}), _frames(16), 4
    ),
}


@contextmanager
def abusing(name: str, url: str) -> Iterator[None]:
    """From a process of its own, so that it doesn't share the camera's GIL."""
    context = multiprocessing.get_context("spawn")
    ready = context.Event()
    process = context.Process(target=_abuse, args=(name, url, ready), daemon=True)
    process.start()
    try:
        while not ready.wait(1) and process.is_alive():
            pass
        yield
        if not process.is_alive():
            raise ServerError(f"the abuser {name} ended early; its own message is above")
    finally:
        process.kill()


def _abuse(name: str, url: str, ready: Event) -> None:
    """It ends only if a client fails."""
    abuser = ABUSERS[name]
    images, threads = abuser.images(), ThreadPoolExecutor(abuser.clients)

    def repeat(client: int) -> None:
        # The server speaks plain HTTP, and loading certificates would take the CPU for a while.
        with httpx.Client(base_url=url, timeout=None, verify=False, trust_env=False) as http:
            while True:
                with suppress(httpx.TransportError):  # a refusal may come before the body is sent
                    abuser.request(http, images, client)

    running = [threads.submit(repeat, client) for client in range(abuser.clients)]
    ready.set()
    print(next(as_completed(running)).exception(), file=sys.stderr)
    os._exit(1)
