"""Each camera's last frame. It stays in memory, and is decoded only when someone looks."""

import base64
import time
from collections.abc import Container
from dataclasses import dataclass
from datetime import UTC, datetime

import torch
from PIL import Image

from m2a.answer import Answer
from m2a.equaliser.equaliser import Equaliser
from m2a.media.framing import Framing
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.state.stream import State
from m2a.tracking.following import Followed
from m2a.values import replace
from service.footage.frames import LONGEST_SIDE, LOSSLESS_PIXELS, Upload, encode
from service.schemas import LiveFrame, as_prediction

WATCHED_SECONDS = 600
TOP_K = 3


@dataclass(frozen=True)
class LastFrame:
    time: float
    upload: Upload
    answer: Answer  # to this frame alone
    equaliser: Equaliser  # as it answered

    @property
    def bytes_held(self) -> int:
        return self.upload.bytes_held + self.answer.frames.pixels.nbytes + self.answer.logits.nbytes

    def render(self, max_pixels: int, side: int, with_equalised: bool) -> LiveFrame:
        answer, frames, equalised = self.answer, self.answer.frames, None
        image, roi = self.upload.picture(max_pixels, side=side), frames.framings[0].roi
        framing = Framing.of(image.size, roi)
        repaired = self.equaliser.apply(frames.pixels) if with_equalised else frames.pixels
        if not torch.equal(repaired, frames.pixels):
            seen = Image.fromarray(repaired[0].permute(1, 2, 0).numpy())
            is_cropped = answer.model.preprocessing.crop and not roi
            equalised = _data_uri(seen if is_cropped else seen.resize(framing.seen_size))
        return LiveFrame(
            time=datetime.fromtimestamp(self.time, UTC),
            captured=frames.times[0],
            served_by=answer.served_by,
            image=_data_uri(image, LOSSLESS_PIXELS * (side >= LONGEST_SIDE)),
            size=image.size,
            roi=roi,
            equalised=equalised,
            prediction=as_prediction(answer.model.task.reply(answer.result(0, TOP_K, framing))),
        )


class LiveView:
    def __init__(self, most_bytes: float, own_cameras: Container[str] = ()) -> None:
        """A camera that the server reads keeps its frame, which is little beside its decoder."""
        self.most_bytes, self._bytes, self._own_cameras = most_bytes, 0, own_cameras
        self._own: dict[str, LastFrame] = {}
        self._frames: dict[str, LastFrame] = {}  # the oldest first
        self._watched: dict[str, float] = {}

    def note(self, stream: str, uploads: list[Upload], answer: Answer, state: State) -> None:
        """When memory is short, the streams that someone is looking at keep theirs."""
        self.forget(stream)
        if not (uploads and self.most_bytes):
            return
        row = len(answer.frames) - 1
        logits = answer.logits[[row]] if row else answer.logits  # a view would hold the whole batch
        answer = replace(
            answer,
            frames=answer.frames[[row]] if row else answer.frames,
            output=Output(logits),
            logits=logits,
            blank=answer.blank[row:],
            followed=answer.followed and Followed(answer.followed.results[row:]),
            untaught=None,
            cropped=(),
            votes={},
        )
        last = LastFrame(time.time(), uploads[-1], answer, state.equaliser)
        if stream in self._own_cameras:
            self._own[stream] = last
            return
        if last.bytes_held > self.most_bytes:
            return
        self._frames[stream] = last
        self._bytes += last.bytes_held
        while self._bytes > self.most_bytes:
            lately = last.time - WATCHED_SECONDS
            unwatched = (name for name in self._frames if self._watched.get(name, 0) < lately)
            self.forget(next(unwatched, next(iter(self._frames))))

    def look(self, stream: str) -> LastFrame | None:
        now = time.time()
        watched = {name: at for name, at in self._watched.items() if at > now - WATCHED_SECONDS}
        self._watched = watched | {stream: now}
        return self._own.get(stream) or self._frames.get(stream)

    def forget_answers_of(self, model: Model) -> None:
        """They would keep it in memory."""
        for stream, last in (self._frames | self._own).items():
            if model.backend in (
                last.answer.model.backend,
                last.answer.model.labelled_part.backend,
            ):
                self.forget(stream)

    def forget(self, stream: str) -> None:
        self._own.pop(stream, None)
        if last := self._frames.pop(stream, None):
            self._bytes -= last.bytes_held


def _data_uri(image: Image.Image, lossless_pixels: int = LOSSLESS_PIXELS) -> str:
    image_format, content = encode(image, lossless_pixels)
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
