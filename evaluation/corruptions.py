"""The 15 corruptions of Hendrycks and Dietterich, generated from clean images and cached."""

import hashlib
import os
import threading
from pathlib import Path

import numpy as np
from PIL import Image

from m2a.errors import DataError
from m2a.files import write_whole
from m2a.media import encode_png, read_image

CORRUPTIONS = (
    "gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur",
    "motion_blur", "zoom_blur", "snow", "frost", "fog", "brightness", "contrast",
    "elastic_transform", "pixelate", "jpeg_compression",
)  # fmt: skip
CLEAN = "none"
SIDE = 224  # the severities are made for this size, and would wipe out a 32-pixel image
CACHE_VERSION = 1

_numpy_seed = threading.Lock()


def cache_folder() -> Path:
    return Path(os.environ.get("M2A_CACHE") or Path.home() / ".cache" / "m2a")


def corrupted_png(
    path: Path, corruption: str, severity: int, *, imagenet_crop: bool = False
) -> bytes:
    """The same bytes on every call: the seed comes from the file's content and the corruption."""
    clean = path.read_bytes()
    recipe = f"{CACHE_VERSION} {corruption} {severity} {imagenet_crop}".encode()
    key = hashlib.sha256(recipe + clean).hexdigest()
    cached = cache_folder() / "corruptions" / corruption / f"{key[:32]}.png"
    if not cached.exists():
        image = read_image(clean, str(path))
        image = _imagenet_crop(image) if imagenet_crop else _enlarge(image)
        png = encode_png(corrupt(image, corruption, severity, seed=int(key[:8], 16)))
        write_whole(cached, png)
    return cached.read_bytes()


def corrupt(image: Image.Image, corruption: str, severity: int, seed: int) -> Image.Image:
    try:
        import imagecorruptions
    except ImportError as error:
        raise DataError(
            f"generating corruptions needs the `evaluation` extra and OpenCV's libGL: {error}"
        ) from error
    # These two take a seed of their own; the others read NumPy's global one.
    own_seed = {"seed": seed} if corruption in ("impulse_noise", "glass_blur") else {}
    with _numpy_seed:
        np.random.seed(seed)  # noqa: NPY002
        pixels = imagecorruptions.corrupt(np.array(image), severity, corruption, **own_seed)
    return Image.fromarray(pixels)


def _enlarge(image: Image.Image) -> Image.Image:
    scale = max(1, SIDE / min(image.size))
    size = round(image.width * scale), round(image.height * scale)
    return image.resize(size, Image.Resampling.BICUBIC)


def _imagenet_crop(image: Image.Image) -> Image.Image:
    """The middle 224 pixels of 256, as ImageNet-C was made."""
    if image.size == (SIDE, SIDE):
        return image
    side = min(image.size) * SIDE / 256
    left, top = (image.width - side) / 2, (image.height - side) / 2
    return image.resize(
        (SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + side, top + side)
    )
