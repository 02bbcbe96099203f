"""A request's images, as they came."""

from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes | Image.Image

    @property
    def bytes_held(self) -> int:
        """Pillow keeps 4 bytes for each pixel, and a pointer for each row."""
        image = self.content
        return len(image) if isinstance(image, bytes) else (4 * image.width + 8) * image.height
