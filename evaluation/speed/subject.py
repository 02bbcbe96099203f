"""The model and the images that every contender gets."""

from dataclasses import dataclass, field

import numpy as np
import timm
import torch
from PIL import Image

from m2a.errors import ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.loading import prepare_checkpoint
from m2a.models.preprocessing import Preprocessing

MB = 2**20


@dataclass(frozen=True)
class Subject:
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


@dataclass(frozen=True)
class PeerSettings:
    """LitServe's. Its workers share the cores evenly."""

    workers: int
    batch: int
    reduces_jpegs: bool = True  # as our server does: a large one is decoded at a smaller size


def picture(number: int, size: tuple[int, int]) -> Image.Image:
    """Smooth colours that the guard takes for a scene. Time doesn't depend on what they show."""
    colours = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(colours).resize(size[::-1], Image.Resampling.BICUBIC)


@dataclass
class Row:
    name: str
    frames_per_second: float
    seconds: list[float] = field(repr=False)  # of each batch or request
    peak_bytes: int
    refused: int = 0  # requests

    def stats(self) -> dict[str, float]:
        p50, p95 = 1000 * np.percentile(self.seconds, [50, 95])
        return {
            "frames/s": self.frames_per_second,
            "p50 ms": p50,
            "p95 ms": p95,
            "peak MB": self.peak_bytes / MB,
        }
