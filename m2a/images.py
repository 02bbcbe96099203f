"""From a file, as cameras and people save them, to upright RGB pixels."""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from m2a.errors import ImageError, ImageTooLargeError

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
MAX_PIXELS = 64_000_000
MAX_SIDE = 65_535  # JPEG's own limit. Each row costs memory, however few pixels it has
MAX_SCANS = 100  # each is a pass over the whole image; encoders write about ten
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
BAND_PIXELS = 1 << 18  # colours are converted this many at a time
JPEG_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]([\x01-\x04])")  # and its channel count

# Peak bytes for each pixel: 8 for the decoded image and its upright or RGB copy, and the rest for
# the decoder's own buffers. Each covers its format's costliest mode.
PEAK_BYTES = {"JPEG": 8, "MPO": 8, "PNG": 8, "GIF": 8, "BMP": 8, "TIFF": 8, "WEBP": 22, "AVIF": 28}
TIFF_BLOCK_BYTES = 12  # for each pixel of the strip or tile that libtiff holds
FIXED_BYTES = 16 << 20

ImageSource = Image.Image | bytes | str | PathLike[str]


def read_image(
    source: ImageSource,
    name: str | None = None,
    *,
    max_pixels: int = MAX_PIXELS,
    least_side: int | None = None,
) -> Image.Image:
    """Decode an image, or an animation's first frame.

    With `least_side`, a large JPEG is decoded at a reduced size that keeps both sides at least
    that long. `info["size"]` is the full upright (width, height) either way.
    """
    name = name or (str(source) if isinstance(source, str | PathLike) else "the image")
    with _explained(name, max_pixels):
        if isinstance(source, Image.Image):
            _check_sides(source, name)
            image = ImageOps.exif_transpose(source)
            size = image.size
        else:
            image, size = _open(_content(source), name, max_pixels, least_side)
            # Pillow's TIFF reader reports the upright size by itself.
            turned = image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS
            size = size[::-1] if turned and image.format != "TIFF" else size
            ImageOps.exif_transpose(image, in_place=True)
        image = _rgb(image)
    image.info = {"size": size}
    return image


def decoding_bytes(
    source: bytes | Image.Image,
    name: str = "the image",
    *,
    max_pixels: int = MAX_PIXELS,
    least_side: int | None = None,
) -> int:
    """The most memory that `read_image` and then `Preprocessing.frame` take, going by the header.

    It raises what `read_image` would for a fault that the header shows.
    """
    with _explained(name, max_pixels):
        if isinstance(source, Image.Image):
            _check_sides(source, name)
            image, decoding = source, 12 * source.width * source.height
        else:
            image, size = _open(source, name, max_pixels, least_side)
            decoding = PEAK_BYTES[str(image.format)] * image.width * image.height + 2 * len(source)
            if isinstance(image, TiffImagePlugin.TiffImageFile):
                decoding += TIFF_BLOCK_BYTES * _block_pixels(image)
            elif _has_several_scans(image, source):
                # libjpeg then keeps every coefficient, at whatever size it decodes.
                decoding += 2 * len(image.getbands()) * (size[0] + 32) * (size[1] + 32)
    side = least_side or 1024
    resizing = (2 * side + 256) * max(image.size) + 4 * side**2
    return FIXED_BYTES + decoding + resizing


@contextmanager
def _explained(name: str, max_pixels: int) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageTooLargeError(f"{name} has over {max_pixels:,} pixels; scale it down") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise ImageError(f"{name} can't be read: {error}") from error


def _content(source: bytes | str | PathLike[str]) -> bytes:
    if isinstance(source, str | PathLike):
        return Path(source).read_bytes()
    return source if isinstance(source, bytes) else source.read()


def _open(
    content: bytes, name: str, max_pixels: int, least_side: int | None
) -> tuple[ImageFile.ImageFile, tuple[int, int]]:
    """A file that is within the limits and not yet decoded, and its full size."""
    try:
        file = Image.open(BytesIO(content), "r", FORMATS)
    except UnidentifiedImageError:
        problem = "is not an image" if content else "is empty"
        raise ImageError(f"{name} {problem}; use one of {', '.join(FORMATS)}") from None
    size = file.size
    if file.width * file.height > max_pixels:
        raise Image.DecompressionBombError
    _check_sides(file, name)
    if isinstance(file, TiffImagePlugin.TiffImageFile):
        if _block_pixels(file) > max(max_pixels, 1024 * 1024):  # a tile may exceed its image
            raise ImageTooLargeError(f"{name} has tiles of over {max_pixels:,} pixels; use smaller")
    elif _has_several_scans(file, content) and len(JPEG_SCAN.findall(content)) > MAX_SCANS:
        raise ImageTooLargeError(f"{name} has over {MAX_SCANS} scans; save it as a plain JPEG")
    if least_side:
        file.draft(None, (least_side, least_side))
    return file, size


def _check_sides(image: Image.Image, name: str) -> None:
    if max(image.size) > MAX_SIDE:
        raise ImageTooLargeError(f"{name} has a side of over {MAX_SIDE:,} pixels; scale it down")


def _block_pixels(file: TiffImagePlugin.TiffImageFile) -> int:
    tags = file.tag_v2
    width, height = tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH]
    rows = min(tags.get(TiffImagePlugin.ROWSPERSTRIP) or height, height)
    width = tags.get(TiffImagePlugin.TILEWIDTH, width)
    return int(width) * int(tags.get(TiffImagePlugin.TILELENGTH, rows))


def _has_several_scans(file: Image.Image, content: bytes) -> bool:
    channels = len(file.getbands())
    apart = (scan[1][0] < channels for scan in JPEG_SCAN.finditer(content))
    return file.format in ("JPEG", "MPO") and ("progressive" in file.info or any(apart))


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode == "RGB" and not image.has_transparency_data:
        return image._new(image.im)  # the same pixels, without the decoder and its buffers
    rgb = Image.new("RGB", image.size)
    rows = max(BAND_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        if band.mode.startswith("I;16"):  # convert() would clip at 255
            band = Image.fromarray((np.asarray(band) >> 8).astype(np.uint8))
        elif band.mode in ("I", "F"):
            raise ValueError("32-bit samples have no fixed range; save it with 8 or 16 bits")
        if band.has_transparency_data:
            band = Image.alpha_composite(
                Image.new("RGBA", band.size, "white"), band.convert("RGBA")
            )
        rgb.paste(band.convert("RGB"), (0, top))
    return rgb


def encode_png(image: Image.Image) -> bytes:
    file = BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def base64_png(image: Image.Image) -> str:
    return base64.b64encode(encode_png(image)).decode()
