"""A request's images: as they came, and as pictures for the page, with answers in their pixels."""

from dataclasses import dataclass, replace
from io import BytesIO

import numpy as np
from PIL import Image
from torch import Tensor

from m2a.answer import Answer
from m2a.errors import ImageTooLargeError
from m2a.media import decoding_bytes, read_image
from m2a.media.framing import Framing
from m2a.media.roi import Roi
from m2a.review.sample import ImageFormat
from service.schemas import FrameDetections, FramePrediction, as_prediction

LONGEST_SIDE = 640
LEAST_DECODED_SIDE = 480  # a large JPEG is decoded at a reduced size, down to this
LOSSLESS_PIXELS = 256 * 256  # JPEG's blocks would change what a model sees in so small a picture
JPEG_QUALITY = 90


@dataclass(frozen=True)
class Upload:
    name: str
    content: (
        bytes | Image.Image | np.ndarray
    )  # an array is RGB, from a camera that the server reads

    @property
    def bytes_held(self) -> int:
        """Pillow keeps 4 bytes for each pixel, and a pointer for each row."""
        image = self.content
        if isinstance(image, Image.Image):
            return (4 * image.width + 8) * image.height
        return len(image) if isinstance(image, bytes) else image.nbytes

    def cost(self, max_pixels: int, least_side: int, roi: Roi | None) -> int:
        """The memory that reading it takes."""
        if isinstance(self.content, np.ndarray):
            if self.content.size > 3 * max_pixels:
                raise ImageTooLargeError(f"{self.name} has over {max_pixels:,} pixels")
            return 4 * self.content.nbytes
        reading = {"max_pixels": max_pixels, "least_side": least_side}
        return decoding_bytes(self.content, self.name, roi=roi, **reading)

    def picture_cost(
        self, max_pixels: int, roi: Roi | None = None, side: int = LONGEST_SIDE
    ) -> int:
        return self.cost(max_pixels, LEAST_DECODED_SIDE * side // LONGEST_SIDE, roi)

    def picture(
        self, max_pixels: int, roi: Roi | None = None, side: int = LONGEST_SIDE
    ) -> Image.Image:
        """Of the region alone, if there is one."""
        reading = {
            "max_pixels": max_pixels,
            "least_side": LEAST_DECODED_SIDE * side // LONGEST_SIDE,
        }
        image = read_image(self.content, self.name, roi=roi, **reading)
        image = Framing.of(image.info["size"], roi).crop(image)
        image.thumbnail((side, side))
        return image


def encode(image: Image.Image, lossless_pixels: int = LOSSLESS_PIXELS) -> tuple[ImageFormat, bytes]:
    file = BytesIO()
    image_format: ImageFormat = "png" if image.width * image.height <= lossless_pixels else "jpeg"
    image.save(file, image_format, quality=JPEG_QUALITY)
    return image_format, file.getvalue()


def drawn_answer(
    answer: Answer, row: int, logits: Tensor, framing: Framing, top_k: int
) -> FramePrediction | FrameDetections:
    """One frame's logits, of either model, read as the answer's are."""
    alone = replace(answer, logits=logits[None], blank=[answer.blank[row]], followed=None)
    return as_prediction(answer.model.task.reply(alone.result(0, top_k, framing)))
