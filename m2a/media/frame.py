"""One picture of a camera, with the time at which it was taken."""

from dataclasses import dataclass

from PIL import Image

LATEST_TIME = 1e11  # seconds; today in milliseconds is more


@dataclass(frozen=True)
class Frame:
    image: Image.Image
    time: float  # in seconds: Unix time, or from the start of a recording
    number: int = 0  # among all of its video's frames, from 0
