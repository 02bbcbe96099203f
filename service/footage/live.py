"""Each camera's last frame. It stays in memory, and is decoded only when someone looks."""

import base64
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import torch
from PIL import Image
from torch import Tensor

from m2a.answering import Answer
from m2a.images.roi import Roi
from m2a.models.model import Model
from m2a.stages import Stages
from m2a.tasks import Framing
from service.footage.frames import Frames, Upload
from service.footage.pictures import drawn_answer, encode, picture
from service.schemas import LiveFrame

WATCHED_SECONDS = 600
TOP_K = 3


@dataclass(frozen=True)
class LastFrame:
    time: float
    upload: Upload
    roi: Roi | None
    threshold: float | None
    pixels: Tensor  # a batch of one, before any repair
    logits: Tensor
    served_by: str
    stages: Stages  # as they answered

    @property
    def bytes_held(self) -> int:
        return self.upload.bytes_held + self.pixels.nbytes + self.logits.nbytes

    def render(self, model: Model, max_pixels: int) -> LiveFrame:
        image = picture(self.upload, None, max_pixels)
        framing = Framing.of(image.size, self.roi)
        stages, equalised = self.stages, None
        enhance = stages.enhance if self.served_by == "adapted" else stages.enhance_for_frozen
        if not torch.equal(repaired := enhance(self.pixels), self.pixels):
            seen = Image.fromarray(repaired[0].permute(1, 2, 0).numpy())
            is_cropped = model.preprocessing.crop and not self.roi
            equalised = _data_uri(seen if is_cropped else seen.resize(framing.seen_size))
        return LiveFrame(
            time=datetime.fromtimestamp(self.time, UTC),
            served_by=self.served_by,
            image=_data_uri(image),
            size=image.size,
            roi=self.roi,
            equalised=equalised,
            prediction=drawn_answer(model, self.logits, framing, TOP_K, self.threshold),
        )


class LiveView:
    def __init__(self, most_bytes: float) -> None:
        self.most_bytes, self._bytes = most_bytes, 0
        self._frames: dict[str, LastFrame] = {}  # the oldest first
        self._watched: dict[str, float] = {}

    def note(self, stream: str, frames: Frames, answer: Answer, stages: Stages) -> None:
        """When memory is short, the streams that someone is looking at keep theirs."""
        self.forget(stream)
        if not (frames.uploads and self.most_bytes):
            return
        last = LastFrame(
            time.time(),
            frames.uploads[-1],
            frames.roi,
            frames.threshold,
            frames.pixels[-1:].clone(),  # a view would hold the whole batch
            answer.logits[-1].clone(),
            answer.served_by,
            stages,
        )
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
        return self._frames.get(stream)

    def forget(self, stream: str) -> None:
        if last := self._frames.pop(stream, None):
            self._bytes -= last.bytes_held


def _data_uri(image: Image.Image) -> str:
    image_format, content = encode(image)
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
