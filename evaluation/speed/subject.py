"""The model and the images that every contender gets, and the figures that it gives."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor

from m2a.data.files import find_images
from m2a.errors import DataError, ModelError
from m2a.media import read_image
from m2a.models.checkpoint import Checkpoint
from m2a.models.loading import prepare_checkpoint
from m2a.models.model import Model
from m2a.models.preprocessing import Preprocessing

MB = 2**20
Figures = Iterable[tuple[str, float | dict[str, float]]]  # by name: one, or a table's row


class Subject(NamedTuple):
    model: str
    random_weights: bool
    device: str
    precision: str
    runtime: str = "auto"

    def load(self) -> Model:
        return Model(self.checkpoint(), self.device, self.precision, self.runtime)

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
    is_equal: bool  # whether it has our runtime, and decodes a large JPEG at a reduced size


def picture(number: int, size: tuple[int, int]) -> Image.Image:
    """Smooth colours that the guard takes for a scene. Time doesn't depend on what they show."""
    colours = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(colours).resize(size[::-1], Image.Resampling.BICUBIC)


def pictures(wanted: Preprocessing, numbers: range, photos: Path | None) -> Tensor:
    """As the model sees them. Photographs come in a fixed, shuffled order, and round again."""
    if not photos:
        return torch.stack([wanted.frame(picture(number, wanted.size)) for number in numbers])
    paths = find_photos(photos)
    order = np.random.default_rng(0).permutation(len(paths))
    return torch.stack([wanted.frame(read_image(paths[order[n % len(paths)]])) for n in numbers])


@cache
def find_photos(folder: Path) -> list[Path]:
    if not (folder.is_dir() and (paths := find_images(folder))):
        raise DataError(f"--photos: {folder} isn't a folder of images")
    return paths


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
