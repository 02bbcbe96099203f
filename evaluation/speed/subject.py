"""The model and the images that every contender gets, and the figures that it gives."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import timm
import torch
from PIL import Image

from m2a.errors import ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.loading import prepare_checkpoint
from m2a.models.preprocessing import Preprocessing

MB = 2**20
Figures = Iterable[tuple[str, float | dict[str, float]]]  # by name: one, or a table's row


class Subject(NamedTuple):
    model: str
    random_weights: bool
    device: str
    precision: str

    def checkpoint(self) -> Checkpoint:
        if not self.random_weights:
            checkpoint = prepare_checkpoint(self.model)
            if not isinstance(checkpoint, Checkpoint):
                raise ModelError(f"{self.model} is ONNX, which takes no steps to time")
            return checkpoint
        torch.manual_seed(0)
        network = timm.create_model(self.model)
        card = timm.data.resolve_model_data_config(network)
        preprocessing = Preprocessing(card["input_size"][1:], card["mean"], card["std"])
        labels = list(map(str, range(1000)))
        return Checkpoint(self.model, "classification", labels, preprocessing, network, self.model)


class PeerSettings(NamedTuple):
    """LitServe's. Its workers share the cores evenly."""

    workers: int
    batch: int
    reduces_jpegs: bool = True  # as our server does: a large one is decoded at a smaller size

    def figures(self) -> Figures:
        return [("LitServe's workers", self.workers), ("LitServe's batch", self.batch)]


def picture(number: int, size: tuple[int, int]) -> Image.Image:
    """Smooth colours that the guard takes for a scene. Time doesn't depend on what they show."""
    colours = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(colours).resize(size[::-1], Image.Resampling.BICUBIC)


@dataclass
class Timing:
    frames_per_second: float = 0
    seconds: list[float] = field(default_factory=list)  # of each batch or request
    peak_bytes: int = 0
    refused: int = 0  # requests

    def milliseconds(self, percentile: int) -> float:
        return 1000 * float(np.percentile(self.seconds, percentile))


def against_first(timings: Mapping[str, Timing]) -> Figures:
    first, *_ = timings.values()
    for name, timing in timings.items():
        row = {
            "frames/s": timing.frames_per_second,
            **{f"p{percentile} ms": timing.milliseconds(percentile) for percentile in (50, 95)},
            "peak MB": timing.peak_bytes / MB,
            "× time": first.frames_per_second / timing.frames_per_second,
        }
        yield name, row
