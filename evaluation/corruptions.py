"""The 15 corruptions of Hendrycks and Dietterich, generated from clean images and cached."""

import hashlib
import threading
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from m2a.errors import DataError
from m2a.files import cache_folder, write_whole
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


def corrupted_png(
    path: Path, corruption: str, severity: int, *, imagenet_crop: bool = False
) -> bytes:
    """The same bytes on every call: the seed comes from the file's content and the corruption."""
    clean = path.read_bytes()
    recipe = f"{CACHE_VERSION} {corruption} {severity} {imagenet_crop}".encode()
    key = hashlib.sha256(recipe + clean).hexdigest()
    cached = cache_folder() / "corruptions" / corruption / f"{key[:32]}.png"
    if not cached.exists():
        image = _sized(read_image(clean, str(path)), imagenet_crop)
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


def _sized(image: Image.Image, imagenet_crop: bool) -> Image.Image:
    if imagenet_crop and image.size != (SIDE, SIDE):  # the middle 224 of 256, as in ImageNet-C
        return ImageOps.fit(image, (SIDE, SIDE), Image.Resampling.BILINEAR, bleed=16 / 256)
    return ImageOps.cover(image, (SIDE, SIDE)) if min(image.size) < SIDE else image
