"""From a file, as cameras and people save them, to upright RGB pixels."""

import base64
from collections.abc import Callable
from functools import partial
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from m2a.errors import ImageError
from m2a.media import depth, jpeg
from m2a.media.arrays import from_array, is_array
from m2a.media.formats import FORMATS, explained
from m2a.media.hdr import Colours
from m2a.media.limits import MAX_PIXELS, MAX_SIDE, check_sides, decoding_bytes, open_within_limits
from m2a.media.roi import Roi

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["FORMATS", "MAX_PIXELS", "MAX_SIDE", "decoding_bytes", "read_image"]

QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
JPEG_BLOCK_BYTES = 1 << 20
BAND_PIXELS = 1 << 18  # colours are converted this many at a time, to hold no more whole copies

AnyImage: TypeAlias = "Image.Image | bytes | str | PathLike[str] | np.ndarray | Tensor"


def read_image(
    source: AnyImage,
    name: str | None = None,
    *,
    max_pixels: int = MAX_PIXELS,
    least_side: int | None = None,
    roi: Roi | None = None,
) -> Image.Image:
    """Decode an image, or an animation's first frame.

    With `least_side`, a large JPEG is decoded at a reduced size that keeps both sides at least
    that long, or those of its part `roi`. The image is whole, and `info["size"]` is its full
    upright (width, height), either way.
    """
    name = name or (str(source) if isinstance(source, str | PathLike) else "the image")
    with explained(name, max_pixels):
        if is_array(source):
            source = from_array(source, name)
        if isinstance(source, Image.Image):
            check_sides(source, name)
            source.load()
            is_turned = source.getexif().get(ExifTags.Base.Orientation, 1) != 1
            image = _rgb(ImageOps.exif_transpose(source) if is_turned else source)
            image.readonly = 1  # it may share the caller's pixels, so Pillow copies before a change
            size = image.size
        else:
            opened = partial(
                open_within_limits, name=name, max_pixels=max_pixels, least_side=least_side, roi=roi
            )
            image, size = _decode(_content(source, name), opened)
    image.info = {"size": size}
    return image


def _content(source: Any, name: str) -> bytes:
    if isinstance(source, str | PathLike):
        return Path(source).read_bytes()
    content = source.read() if hasattr(source, "read") else source
    if not isinstance(content, bytes | bytearray | memoryview):
        raise ImageError(
            f"{name} must be a path, a file's bytes, a Pillow image, an array or a tensor, "
            f"not {source!r:.80}"
        )
    return bytes(content)


def _decode(
    content: bytes, opened: Callable[[bytes], tuple[ImageFile.ImageFile, tuple[int, int]]]
) -> tuple[Image.Image, tuple[int, int]]:
    file, size = opened(content)
    low_bytes = depth.low_bytes(opened(content)[0]) if depth.is_deep_colour(file) else None
    depth.mend_byte_order(file)
    depth.check_planes(file)
    if file.format in jpeg.FORMATS:  # between two blocks, a thread has to wait for the GIL
        file.decodermaxblock = JPEG_BLOCK_BYTES
    try:
        file.load()
    except OSError:
        if file.format not in jpeg.FORMATS:
            raise
        file.close()
        file = jpeg.load_unended(content, lambda ended: opened(ended)[0])
    # Pillow turns a TIFF by itself, and drops its orientation.
    if file.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS:
        size = size[::-1]
    ImageOps.exif_transpose(file, in_place=True)
    return _rgb(file, low_bytes, Colours.of_file(file.format, content)), size


def _rgb(
    image: Image.Image, low_bytes: Image.Image | None = None, colours: Colours | None = None
) -> Image.Image:
    """8 bits for each of red, green and blue, over white where the image is transparent."""
    crop: Callable[[depth.Box], Image.Image] = image.crop
    if colours and image.mode in ("RGB", "RGBA"):
        crop = depth.WideImage(image, low_bytes, colours).crop
    elif low_bytes or image.mode.startswith(("I", "F")):
        crop = depth.DeepImage(image, low_bytes).crop
    elif image.mode == "RGB" and not image.has_transparency_data:
        return image._new(image.im)  # the same pixels, without the decoder and its buffers
    rgb = Image.new("RGB", image.size)
    rows = max(BAND_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):
        band = crop((0, top, image.width, min(top + rows, image.height)))
        if band.has_transparency_data:
            white = Image.new("RGBA", band.size, "white")
            band = Image.alpha_composite(white, band.convert("RGBA"))
        rgb.paste(band.convert("RGB"), (0, top))
    return rgb


def encode_png(image: Image.Image) -> bytes:
    file = BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def base64_png(image: Image.Image) -> str:
    return base64.b64encode(encode_png(image)).decode()
