"""A request's images, as they came and as the model takes them."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from m2a.images.roi import Roi
from m2a.tasks import Framing


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes | Image.Image

    @property
    def bytes_held(self) -> int:
        """Pillow keeps 4 bytes for each pixel, and a pointer for each row."""
        image = self.content
        return len(image) if isinstance(image, bytes) else (4 * image.width + 8) * image.height


@dataclass(frozen=True)
class Frames:
    pixels: Tensor
    aspects: Tensor  # that they had before they were stacked
    framings: Sequence[Framing]
    threshold: float | None  # that their answers are read with
    roi: Roi | None
    uploads: list[Upload]  # all for review, the last for the live view, or none
