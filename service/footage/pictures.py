"""Uploads as pictures of a size for the page, with answers in those pictures' pixels."""

from io import BytesIO
from typing import Literal

from PIL import Image
from torch import Tensor

from m2a.images import decoding_bytes, read_image
from m2a.images.roi import Roi
from m2a.models.model import Model
from m2a.tasks import Framing
from service.footage.frames import Upload
from service.schemas import FrameDetections, FramePrediction, as_prediction

LONGEST_SIDE = 640
LEAST_DECODED_SIDE = 480  # a large JPEG is decoded at a reduced size, down to this
LOSSLESS_PIXELS = 256 * 256  # JPEG's blocks would change what a model sees in so small a picture
JPEG_QUALITY = 90

ImageFormat = Literal["png", "jpeg"]


def picture_cost(upload: Upload, roi: Roi | None, max_pixels: int) -> int:
    reading = {"max_pixels": max_pixels, "least_side": LEAST_DECODED_SIDE}
    return decoding_bytes(upload.content, upload.name, roi=roi, **reading)


def picture(upload: Upload, roi: Roi | None, max_pixels: int) -> Image.Image:
    """Of the region alone, if there is one."""
    reading = {"max_pixels": max_pixels, "least_side": LEAST_DECODED_SIDE}
    image = read_image(upload.content, upload.name, roi=roi, **reading)
    image = Framing.of(image.info["size"], roi).crop(image)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image


def encode(image: Image.Image) -> tuple[ImageFormat, bytes]:
    file = BytesIO()
    image_format: ImageFormat = "png" if image.width * image.height <= LOSSLESS_PIXELS else "jpeg"
    image.save(file, image_format, quality=JPEG_QUALITY)
    return image_format, file.getvalue()


def drawn_answer(
    model: Model, logits: Tensor, framing: Framing, top_k: int, threshold: float | None
) -> FramePrediction | FrameDetections:
    task = model.task
    return as_prediction(task.reply(task.answer(logits, model.labels, framing, top_k, threshold)))
