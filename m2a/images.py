"""From a file, as cameras and people save them, to upright RGB pixels."""

import base64
from io import BytesIO
from os import PathLike

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from m2a.errors import ImageError, ImageTooLargeError

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
MAX_PIXELS = 64_000_000
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height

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
    try:
        if isinstance(source, Image.Image):
            return _upright_rgb(source, source.size)
        with Image.open(
            BytesIO(source) if isinstance(source, bytes) else source, "r", FORMATS
        ) as file:
            size = file.size
            if file.width * file.height > max_pixels:
                raise Image.DecompressionBombError
            if least_side:
                file.draft(None, (least_side, least_side))
            return _upright_rgb(file, size)
    except Image.DecompressionBombError:
        raise ImageTooLargeError(f"{name} has over {max_pixels:,} pixels; scale it down") from None
    except UnidentifiedImageError:
        problem = "is empty" if source == b"" else "is not an image"
        raise ImageError(f"{name} {problem}; use one of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise ImageError(f"{name} can't be read: {error}") from error


def _upright_rgb(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    # Pillow's TIFF reader reports the upright size by itself.
    turned = image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS
    full_size = size[::-1] if turned and image.format != "TIFF" else size
    image.load()
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # convert() would clip at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit samples have no fixed range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info = {"size": full_size}
    return image


def encode_png(image: Image.Image) -> bytes:
    file = BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def base64_png(image: Image.Image) -> str:
    return base64.b64encode(encode_png(image)).decode()
