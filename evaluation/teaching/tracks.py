"""A video composed of tracks' crops, with their true boxes for a detector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from m2a.media.framing import Region
from m2a.models.backends.base import NOTHING, Backend, Output
from m2a.models.card import Card
from m2a.models.hardware import Hardware
from m2a.models.parameters import Weights
from m2a.models.preprocessing import IMAGENET
from m2a.tasks.candidates import ABSENT, Candidates

SIZE, WATER = (640, 720), (70, 110, 120)
LANES, STEP, PAUSE = 3, 8, 20  # a step is in pixels a frame, and a pause in frames
FPS = 5

Track = Sequence[Image.Image]


class Shown(NamedTuple):
    track: int
    region: Region


def composed(tracks: Sequence[Track]) -> Iterator[tuple[Image.Image, list[Shown]]]:
    """Each track swims along a lane, at its crops' own size, and the next follows after a pause."""
    lanes: list[list[tuple[int, int] | None]] = [[] for _ in range(LANES)]
    for track, crops in enumerate(tracks):
        min(lanes, key=len).extend([*((track, n) for n in range(len(crops))), *[None] * PAUSE])
    for number in range(max(map(len, lanes))):
        picture, shown = Image.new("RGB", SIZE, WATER), []
        for place, lane in enumerate(lanes):
            if now := lane[number] if number < len(lane) else None:
                crop = tracks[now[0]][now[1]]
                left = SIZE[0] // 4 + STEP * now[1] - crop.width // 2
                top = (2 * place + 1) * SIZE[1] // (2 * LANES) - crop.height // 2
                picture.paste(crop, (left, top))
                shown.append(Shown(now[0], (left, top, left + crop.width, top + crop.height)))
        yield picture, shown


@dataclass
class TrueBoxes(Backend):
    """It answers with `shown`, whatever the frame."""

    shown: list[Shown] = field(default_factory=list)
    preprocessing, fingerprints, weight_bytes = IMAGENET, ("true boxes",), 0

    def forward(self, images: Tensor, weights: Weights) -> tuple[Output, Tensor]:
        log_odds, corners = torch.full((1, LANES, 1), ABSENT), torch.zeros(1, LANES, 4)
        for place, each in enumerate(self.shown):
            log_odds[0, place], corners[0, place] = (
                4,
                torch.tensor(np.divide(each.region, SIZE * 2)),
            )
        return Output(Candidates(log_odds, corners).logits.expand(len(images), -1, -1)), NOTHING


@dataclass
class TrueBoxesCard(Card):
    boxes: TrueBoxes
    takes_grey = False

    def backend(self, hardware: Hardware) -> Backend:
        return self.boxes

    def add_negative_class(self) -> None:
        raise NotImplementedError
