"""What a camera does to a picture: its sensor's noise, the night, and fog in front of it."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from evaluation.corruptions import SIDE
from m2a.media import encode_png, read_image

SENSOR_NOISE = 3  # levels of 255
FLICKER = 0.02  # of the exposure
NIGHT_LIGHT, NIGHT_NOISE = 0.25, 12
FOG_LEVEL, FOG_SHARE = 200, 0.75


def filmed(number: int, path: Path, light: float = 1, fog: float = 0) -> bytes:
    """The same bytes on every call, and other noise for each `number`."""
    content = path.read_bytes()
    image, random = read_image(content), np.random.default_rng([number, zlib.crc32(content)])
    scale = SIDE / min(image.size)
    levels = np.asarray(image.resize([round(scale * side) for side in image.size]), np.float64)
    levels = (levels + fog * (FOG_LEVEL - levels)) * light * random.normal(1, FLICKER)
    levels += random.normal(0, SENSOR_NOISE if light == 1 else NIGHT_NOISE, levels.shape)
    return encode_png(Image.fromarray(levels.round().clip(0, 255).astype(np.uint8)))


def black(number: int, path: Path) -> bytes:
    return encode_png(Image.new("RGB", (SIDE, SIDE)))


def sensor_noise(number: int, path: Path) -> bytes:
    pixels = np.random.default_rng(number).normal(40, 30, (SIDE, SIDE, 3))
    return encode_png(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
