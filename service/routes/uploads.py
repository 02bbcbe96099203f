"""From a request's body to the model's frames, with each limit checked before memory is spent."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from fastapi import Request
from PIL import Image
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from torch import Tensor

from m2a.images import read_image
from m2a.tasks import Size
from service.errors import Refusal
from service.runtime.admission import Slot
from service.runtime.engine import Engine
from service.server import DECODERS

T = TypeVar("T")

LONGEST_FIELD = 64 << 10
_FILE = {"type": "string", "format": "binary"}


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes | Image.Image


@dataclass(frozen=True)
class Frames:
    pixels: Tensor
    sizes: Sequence[Size]  # of the images as they came


@dataclass
class Admitted:
    """A request that has its slot in the queue. Leaving `held` gives the slot up."""

    request: Request
    engine: Engine
    slot: Slot
    held: AsyncExitStack
    fields: list[tuple[str, str]] = field(default_factory=list)  # a form's, besides its files

    async def chunks(self) -> AsyncIterator[bytes]:
        self.slot.hold(bytes=int(self.request.headers.get("content-length", 0)))
        received = 0
        async for chunk in self.request.stream():
            received += len(chunk)
            self.slot.hold(bytes=max(received, self.slot.bytes))
            yield chunk

    async def body(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks()])

    async def uploads(self) -> list[Upload]:
        """A form's files, or else the body as one."""
        kind = self.request.headers.get("content-type", "").lower()
        if not (kind.startswith("multipart/form-data") and "boundary=" in kind):
            return [Upload("the body", await self.body())]
        form, uploads = await self._form(), list[Upload]()
        try:
            for key, value in form.multi_items():
                if isinstance(value, UploadFile):
                    name = f"file {len(uploads) + 1} ({(value.filename or key)[:200]})"
                    uploads.append(Upload(name, await value.read()))
                else:
                    self.fields.append((key, value))
        finally:
            await form.close()
        if not uploads:
            raise Refusal(
                400, "the form holds no file; send images as curl's -F files=@frame.jpg does"
            )
        return uploads

    async def _form(self) -> FormData:
        most, chunks, tail = self.engine.options.max_files, self.chunks(), b""

        async def receive() -> dict[str, Any]:
            nonlocal tail
            chunk = await anext(chunks, b"")
            tail = (tail + chunk[-16:])[-16:]
            return {"type": "http.request", "body": chunk, "more_body": bool(chunk)}

        try:
            form = await Request(self.request.scope, receive).form(
                max_files=most, max_fields=2 * most, max_part_size=LONGEST_FIELD
            )
        except (HTTPException, FormParserError) as error:
            if isinstance(error, Refusal):
                raise
            reason = str(getattr(error, "detail", error))
            if reason.startswith("Too many"):
                raise Refusal(413, f"a request takes at most {most} files; send fewer") from None
            raise Refusal(400, f"the form can't be read: {reason}") from None
        if not tail.rstrip().endswith(b"--"):  # the parser would silently drop the last file
            await form.close()
            raise Refusal(400, "the form ends in the middle of a part; send it again")
        return form

    async def decode(self, uploads: Sequence[Upload], *, crop: bool = True) -> Frames:
        options, preprocessing = self.engine.options, self.engine.model.preprocessing
        if len(uploads) > options.max_files:
            raise Refusal(413, f"a request takes at most {options.max_files} images; send fewer")
        self.slot.hold(frames=len(uploads))

        def decode(upload: Upload) -> tuple[Tensor, Size]:
            image = read_image(
                upload.content,
                upload.name,
                max_pixels=options.max_pixels,
                least_side=preprocessing.least_side,
            )
            return preprocessing.frame(image, crop=crop), image.info["size"]

        def decode_all() -> Frames:
            frames, sizes = zip(*map(decode, uploads), strict=True)
            return Frames(torch.stack(frames), sizes)

        with self.engine.metrics.stage("decode"):
            frames = await asyncio.get_running_loop().run_in_executor(DECODERS, decode_all)
        self.slot.hold(bytes=0)
        return frames

    async def unless_client_leaves(self, work: Awaitable[T]) -> T:
        """Call it once the body has been read: all that can arrive then is a disconnect."""
        working, leaving = (
            asyncio.ensure_future(work),
            asyncio.ensure_future(self.request.receive()),
        )
        try:
            await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            working.cancel()
            await asyncio.wait([working])
        if working.cancelled():
            raise ClientDisconnect
        return working.result()


@asynccontextmanager
async def admit(request: Request, engine: Engine, stream: str) -> AsyncIterator[Admitted]:
    async with AsyncExitStack() as held:
        slot = engine.queue.enter(stream)
        held.callback(slot.leave)
        yield Admitted(request, engine, slot, held)


def documented_body(*, raw: bool = True, **fields: Any) -> dict[str, Any]:
    """OpenAPI for routes that read their bodies themselves."""
    form = {"type": "object", "properties": {"files": {"type": "array", "items": _FILE}, **fields}}
    content: dict[str, Any] = {"multipart/form-data": {"schema": form}}
    content |= {"application/octet-stream": {"schema": _FILE}} if raw else {}
    return {"requestBody": {"required": True, "content": content}}
