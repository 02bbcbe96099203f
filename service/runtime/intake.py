"""Frames on their way in, from a request or a camera: a slot in the queue, decoding, the lock."""

import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from m2a.answer import Answer
from m2a.errors import ImageTooLargeError
from m2a.frames import Frames
from m2a.labelling import check_teachable
from m2a.media import jpeg, read_image
from m2a.models.preprocessing import Seen
from m2a.settings import Settings
from m2a.values import replace
from service.errors import Refusal
from service.footage.frames import Upload
from service.models.lineup import Pair
from service.runtime.admission import Slot
from service.runtime.engine import Engine
from service.sessions.session import Session

BRIEF_PIXELS = 128 * 128  # such a JPEG is decoded sooner than a thread could take it


@dataclass(frozen=True)
class Sent:
    uploads: list[Upload]
    overrides: Mapping[str, Any]  # of the stream's settings
    times: list[float] | None = None
    crop: bool = True
    are_labelled: bool = False  # and so crops, if the stream has a classifier
    model: str | None = None  # the name that the caller has asked for


class Decoded(NamedTuple):
    sent: Sent
    pair: Pair
    settings: Settings
    frames: Frames


@dataclass(frozen=True)
class Intake:
    engine: Engine
    slot: Slot
    held: AsyncExitStack  # leaving it gives up the slot and the lock

    async def answer(self, sent: Sent, *, adapt: bool, trial: bool = False) -> Answer:
        """The engine answers, and then goes on to learn."""
        engine, uploads = self.engine, sent.uploads
        decoded = await self.decode(sent, create=not trial)
        with engine.metrics.stage("wait"):
            locking = engine.sessions.locked(self.slot.stream, create=not trial)
            session = await self.held.enter_async_context(locking)
        await self._check_models(session, sent.model)
        _, pair, settings, frames = await self.decoded_for(session, decoded)
        # Only what an operator may look at is kept, and still counts in the queue.
        shown = len(uploads) if settings.review_frames else bool(engine.options.live_view_mb)
        del uploads[: 0 if pair.classifier else len(uploads) - (not trial) * shown]
        self.slot.hold(bytes=min(self.slot.bytes, sum(upload.bytes_held for upload in uploads)))
        reporting = settings.reporting(pair.model)
        return await engine.predict(
            session, self.slot, self.held, frames, reporting, uploads, adapt=adapt, trial=trial
        )

    async def decode(self, sent: Sent, *, create: bool = False) -> Decoded:
        """Without the stream's lock, so that it overlaps the stream's step."""
        most, count, times = self.engine.options.max_files, len(sent.uploads), sent.times
        if count > most:
            raise Refusal(413, f"a request takes at most {most} images; send fewer")
        if times and len(times) != count:
            raise Refusal(400, f"{count} images need as many `times`, not {len(times)}")
        self.slot.hold(frames=count)
        pair, settings = await self.engine.sessions.glance(
            self.slot.stream, self.held, create=create
        )
        return await self._decode(sent, pair, settings)

    async def decoded_for(self, session: Session, decoded: Decoded) -> Decoded:
        """Again, if the stream's model has changed meanwhile. The caller holds its lock."""
        if session.pair is decoded.pair:
            return decoded
        return await self._decode(decoded.sent, session.pair, session.state.settings)

    async def _check_models(self, session: Session, asked: str | None) -> None:
        """A new stream takes the model that it is asked by. No other model answers for it."""
        sessions, name = self.engine.sessions, session.name
        if asked and asked != session.pair.name:
            if session.exists or name in self.engine.lineup.assigned:
                raise Refusal(409, f"{name} runs on {session.pair.name}; name another stream")
            await sessions.choose(session, {"model": asked})
        if reason := self.engine.lineup.lacks(sessions.overview.choice(name)):
            raise Refusal(409, f"{name} is set to a model that isn't here: {reason}")

    async def _decode(self, sent: Sent, pair: Pair, settings: Settings) -> Decoded:
        uploads, model, crop, stream = sent.uploads, pair.model, sent.crop, self.slot.stream
        settings = replace(settings, **sent.overrides) if sent.overrides else settings
        roi, max_pixels = settings.roi, self.engine.options.max_pixels
        if sent.are_labelled:
            check_teachable(model.labelled_part)
            if model.classifier:
                model, roi, crop = model.classifier, None, False
        wanted = model.preprocessing

        def cost(upload: Upload) -> int:
            return upload.cost(max_pixels, wanted.least_side, roi)

        def decode(upload: Upload, max_pixels: int = max_pixels) -> Seen:
            if isinstance(upload.content, np.ndarray):
                return wanted.read(upload.content, upload.name, roi)
            reading = {"max_pixels": max_pixels, "least_side": wanted.least_side}
            image = read_image(upload.content, upload.name, roi=roi, **reading)
            return wanted.see(image, roi, crop=crop)

        times = sent.times or [time.time()] * len(uploads)
        with self.engine.metrics.stage("decode"), self.engine.worker.gathering.decoding(stream):
            decoders, seen = self.engine.decoders, []
            if _may_be_brief(uploads, wanted.size):
                with suppress(ImageTooLargeError):
                    seen = [decode(uploads[0], min(max_pixels, BRIEF_PIXELS))]
            seen = seen or await decoders.map(stream, uploads, cost, decode)
            stack = partial(wanted.batch, seen, times)
            # One frame isn't worth a change of thread.
            frames = stack() if len(seen) == 1 else await decoders.run(stream, 0, stack)
        return Decoded(sent, pair, settings, replace(frames, are_timed=bool(sent.times)))


def _may_be_brief(uploads: list[Upload], size: tuple[int, int]) -> bool:
    if len(uploads) != 1 or not isinstance(content := uploads[0].content, bytes):
        return False
    return content.startswith(jpeg.START) and max(len(content), math.prod(size)) <= BRIEF_PIXELS


@asynccontextmanager
async def enter(engine: Engine, stream: str | None) -> AsyncIterator[Intake]:
    """A place in the queue, or else a refusal."""
    async with AsyncExitStack() as held:
        slot = engine.queue.enter(stream)
        held.callback(slot.leave)
        yield Intake(engine, slot, held)
