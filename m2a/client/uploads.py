"""One request's images as files. Pixels lose nothing, and are quick to write and to read."""

from collections.abc import Callable, Sequence
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from PIL import Image, features
from PIL.TiffImagePlugin import PREDICTOR

from m2a.arguments import shown
from m2a.errors import ImageError, ImageTooLargeError
from m2a.media import encode_png, read_image
from m2a.media.arrays import is_array
from m2a.media.formats import explained
from m2a.media.frame import Frame
from m2a.media.limits import MAX_PIXELS

T = TypeVar("T")
File = tuple[str, bytes]  # what an error calls it, and its content

LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")  # no network is spared by compressing for these
PLAIN_BYTES = 64 << 20  # of one request; it is half of what a server takes by default
PIECE_BYTES = 1 << 20
BY_DIFFERENCES = {PREDICTOR: 2}


class Uploads:
    def __init__(self, url: str) -> None:
        self.files: list[File] = []
        self._of_pixels: list[int] = []  # their places among the files
        self._plain_bytes = PLAIN_BYTES if urlsplit(url).hostname in LOCAL_HOSTS else 0

    def add(self, name: str | None, each: Any) -> None:
        image = each.image if isinstance(each, Frame) else each
        name = name or str(image)
        if isinstance(image, Image.Image) or is_array(image):
            self._of_pixels.append(len(self.files))
            self.files.append((name, self._written(read_image(image, name))))
        else:
            self.files.append(_file(name, image))

    def sent(self, send: Callable[[list[File]], T]) -> T:
        """A request that is too large has changed nothing, and may fit once its pixels are PNG."""
        try:
            return send(self.files)
        except ImageTooLargeError:
            if not self._of_pixels:
                raise
        for place in self._of_pixels:
            name, content = self.files[place]
            self.files[place] = name, encode_png(read_image(content, name))
        return send(self.files)

    def _written(self, image: Image.Image) -> bytes:
        self._plain_bytes -= 3 * image.width * image.height
        file = BytesIO()
        if self._plain_bytes >= 0:
            image.save(file, "BMP")
        elif features.check_codec("libtiff"):
            image.save(file, "TIFF", compression="tiff_lzw", tiffinfo=BY_DIFFERENCES)
        else:
            return encode_png(image)
        return file.getvalue()


def as_form(files: Sequence[File]) -> list[tuple[str, tuple[str, BytesIO]]]:
    """Sent in pieces, since after each write to a socket, httpcore copies all that is left."""
    return [("files", (name, BytesIO(content))) for name, content in files]


def as_body(content: bytes) -> dict[str, Any]:
    """In pieces likewise, which can be sent again."""
    pieces = [content[start : start + PIECE_BYTES] for start in range(0, len(content), PIECE_BYTES)]
    return {"content": pieces, "headers": {"Content-Length": str(len(content))}}


def _file(name: str, image: Any) -> File:
    with explained(name, MAX_PIXELS):
        if isinstance(image, str | PathLike):
            return Path(name).name, Path(image).read_bytes()
        content = image.read() if hasattr(image, "read") else image
    if not isinstance(content, bytes | bytearray | memoryview):
        raise ImageError(
            f"{name} must be a path, a file's bytes, a Pillow image, an array or a tensor, "
            f"not {shown(image)}"
        )
    return name, bytes(content)
