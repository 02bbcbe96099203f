"""One picture of a camera, with the time at which it was taken."""

from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True)
class Frame:
    image: Image.Image
    time: float  # in seconds: Unix time, or from the start of a recording
