"""From a request's body to its images, with each limit checked before memory is spent."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, TypeVar, cast

from fastapi import Request
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from service.errors import Refusal
from service.footage.frames import Upload
from service.notices import warn_of_ignored
from service.runtime.admission import Slot
from service.runtime.engine import Engine
from service.runtime.intake import Intake, enter

T = TypeVar("T")

LONGEST_FIELD = 64 << 10
# Reading a body takes the GIL from the worker, so a large one slows down while others are served.
UNPACED_BYTES = 4 << 20
PACED_BYTES_A_SECOND = 50e6
TEXT = re.compile(rb'\s{0,64}([{\["]|data:|[\w+/]{64})')  # no image file begins so
_FILE = {"type": "string", "format": "binary"}


@dataclass
class Admitted:
    """A request that has its slot in the queue."""

    request: Request
    intake: Intake
    fields: list[tuple[str, str]] = field(default_factory=list)  # a form's, besides its files

    @property
    def engine(self) -> Engine:
        return self.intake.engine

    @property
    def slot(self) -> Slot:
        return self.intake.slot

    async def chunks(self) -> AsyncIterator[bytes]:
        """Only what has arrived counts, whatever length the request declares."""
        async for chunk in self.request.stream():
            self.slot.hold(bytes=self.slot.bytes + len(chunk))
            yield chunk
            if self.slot.bytes > UNPACED_BYTES and self.slot.has_neighbours:
                await asyncio.sleep(len(chunk) / PACED_BYTES_A_SECOND)

    async def body(self) -> bytes:
        return await join(self.chunks())

    async def uploads(self, *known_fields: str) -> list[Upload]:
        """A form's files, or else the body as one."""
        kind = self.request.headers.get("content-type", "").lower()
        if not (kind.startswith("multipart/form-data") and "boundary=" in kind):
            body = await self.body()
            if TEXT.match(body):
                raise Refusal(
                    400,
                    "the body is JSON or base64, and this route takes image files as they are; "
                    "send them as curl's -F files=@frame.jpg does, or send JSON to /v2/models/"
                    f"{self.engine.lineup.first}/infer",
                )
            return [Upload("the body", body)]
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
        names = (name for name, _ in self.fields)
        warn_of_ignored("form field", names, known_fields, "parameters go in the query")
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

    async def unless_given_up(self, work: Awaitable[T]) -> T:
        """The work is dropped if its client leaves, or a draining server runs out of time.

        Call it once the body has been read: all that can arrive then is a disconnect.
        """
        awaited = (work, self.request.receive(), self.engine.out_of_time.wait())
        tasks = working, *_ = [asyncio.ensure_future(each) for each in awaited]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait([working])
        if not working.cancelled():
            return cast(T, working.result())
        if self.engine.out_of_time.is_set():
            raise Refusal(503, "the server is draining; retry shortly")
        raise ClientDisconnect


@asynccontextmanager
async def admit(request: Request, engine: Engine, stream: str | None) -> AsyncIterator[Admitted]:
    async with enter(engine, stream) as intake:
        yield Admitted(request, intake)


async def join(chunks: AsyncIterator[bytes]) -> bytes:
    body = BytesIO()  # unlike a list's parts, its bytes are handed over without a copy
    async for chunk in chunks:
        body.write(chunk)
    return body.getvalue()


def documented_body(*, raw: bool = True, **fields: Any) -> dict[str, Any]:
    """OpenAPI for routes that read their bodies themselves."""
    form = {"type": "object", "properties": {"files": {"type": "array", "items": _FILE}, **fields}}
    content: dict[str, Any] = {"multipart/form-data": {"schema": form}}
    content |= {"application/octet-stream": {"schema": _FILE}} if raw else {}
    return {"requestBody": {"required": True, "content": content}}
