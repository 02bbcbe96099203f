"""The formats that are read, and what to say of a file that can't be."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from m2a.errors import ImageError, ImageTooLargeError

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
CONVERT = "save it as JPEG or PNG"

# How a file starts, what it then is, and what to do. The first that fits counts.
UNREAD = [
    (rb"....ftypavi[fs]", "an AVIF that is damaged, or that this Pillow can't read", CONVERT),
    (rb"....ftyp(he[ivm]|m[is]f1)", "HEIC", f"{CONVERT}, or set an iPhone to 'Most Compatible'"),
    (rb"....ftypcrx|II\*\0....CR|IIRO|IIU\0|FUJIFILM", "a camera's raw file", CONVERT),
    (rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3", "a video", "send its frames with `m2a feed`"),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", "JPEG XL", CONVERT),
    (rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ", "JPEG 2000", CONVERT),
    (rb"%PDF", "a PDF", CONVERT),
    (rb"8BPS", "a Photoshop file", CONVERT),
    (rb"P[1-7]\s", "a Netpbm file", CONVERT),
    (rb"\x76\x2f\x31\x01", "OpenEXR", CONVERT),
    (rb".{128}DICM", "DICOM", CONVERT),
    (rb"PK\x03\x04", "a zip archive", "unpack it"),
    (rb"\s*<(!(?i:doctype html)|(?i:html))", "a web page", "use the image's own address"),
    (rb"(\xef\xbb\xbf)?\s*(<.*)?<svg", "SVG", CONVERT),
    (rb"\xff\xd8\xff", "a JPEG that is damaged, or has over 8 bits", "save it again, or as PNG"),
    (
        rb"II[*+]\0|MM\0[*+]",
        "a TIFF that is damaged, or has unusual samples, such as 64-bit",
        CONVERT,
    ),
]


def unidentified(content: bytes, name: str) -> ImageError:
    for start, kind, advice in UNREAD:
        if re.match(start, content[:1024], re.DOTALL):
            return ImageError(f"{name} is {kind}; {advice}")
    problem = "is not an image" if content else "is empty"
    return ImageError(f"{name} {problem}; use one of {', '.join(FORMATS)}")


@contextmanager
def explained(name: str, max_pixels: int) -> Iterator[None]:
    """Whatever goes wrong inside becomes an `ImageError` that names the file."""
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageTooLargeError(f"{name} has over {max_pixels:,} pixels; scale it down") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise ImageError(f"{name} can't be read: {error}") from error
