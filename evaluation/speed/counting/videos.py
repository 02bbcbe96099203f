"""Harder videos, made from one with known tracks."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from evaluation.count.video import VideoWriter
from m2a.data.mot import TrackedBox
from m2a.media.framing import Size
from m2a.media.video import read_video

FULL_HD = 1920, 1080
PILLAR = 0.36, 0.44  # its sides, as shares of the width
DUSK_GAINS, DUSK_NOISE = (0.24, 0.26, 0.34), 4


def _enlarged(image: Image.Image, _: np.random.Generator) -> Image.Image:
    """To 1080p, without the bottom rows that don't fit."""
    kept = 0, 0, image.width, image.width * FULL_HD[1] / FULL_HD[0]
    return image.resize(FULL_HD, Image.Resampling.BICUBIC, kept)


def _with_pillar(image: Image.Image, _: np.random.Generator) -> Image.Image:
    left, right = (share * image.width for share in PILLAR)
    ImageDraw.Draw(image := image.copy()).rectangle((left, 0, right, image.height), (128, 124, 116))
    return image


def _at_dusk(image: Image.Image, random: np.random.Generator) -> Image.Image:
    levels = np.asarray(image) * np.array(DUSK_GAINS, np.float32)
    levels += DUSK_NOISE * random.standard_normal(levels.shape, np.float32)
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


HARDER: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "enlarged": _enlarged,
    "pillar": _with_pillar,
    "dusk": _at_dusk,
}


def write_harder(name: str, video: Path, fps: float, out: Path) -> None:
    random = np.random.default_rng(0)
    with VideoWriter(out, fps, quick=False) as writer:
        for frame in read_video(video):
            writer.write(HARDER[name](frame.image, random), frame.time)


def moved_truth(name: str, truth: Sequence[TrackedBox], size: Size) -> list[TrackedBox]:
    if name == "mirrored":
        return [box._replace(left=size[0] - box.left - box.width) for box in truth]
    if name != "enlarged":
        return list(truth)
    zoom = FULL_HD[0] / size[0]
    boxes = (TrackedBox(b.frame, b.track, *(zoom * np.array(b[2:6]))) for b in truth)
    return [box for box in boxes if box.top + box.height / 2 < FULL_HD[1]]
