"""NumPy arrays and tensors as images. What could be read in two ways is refused."""

from typing import Any

import numpy as np
from PIL import Image

from m2a.errors import ImageError

CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
ROUNDING = 0.5 / 255  # arithmetic can leave a float this far out of range, without changing a level
LAYOUTS = "(height, width), (height, width, channels) or (channels, height, width)"


def is_array(value: Any) -> bool:
    """Tensors are known by their methods, so that reading images doesn't need torch."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "OSU"  # those hold paths or files
    return hasattr(value, "detach") and hasattr(value, "numpy")


def from_array(array: Any, name: str) -> Image.Image:
    if not isinstance(array, np.ndarray):
        tensor = array.detach().cpu()
        array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()  # for bfloat16
    return Image.fromarray(np.ascontiguousarray(_levels(_channels_last(array, name), name)))


def _channels_last(array: np.ndarray, name: str) -> np.ndarray:
    """Grey loses its axis of channels."""
    shape = array.shape
    if array.size and array.ndim == 2:
        return array
    if not (array.size and array.ndim == 3 and (shape[0] in CHANNELS or shape[2] in CHANNELS)):
        raise ImageError(
            f"{name} has the shape {shape}; an image is {LAYOUTS}, with 1, 3 or 4 channels, and a "
            "batch has four dimensions"
        )
    if shape[0] in CHANNELS:
        if shape[2] in CHANNELS:
            raise ImageError(
                f"{name} has the shape {shape}, whose channels could be first or last; "
                "pass it as a Pillow image"
            )
        array = np.moveaxis(array, 0, 2)
    return array[..., 0] if array.shape[2] == 1 else array


def _levels(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind != "f":
        raise ImageError(
            f"{name} holds {array.dtype}, whose range is unknown; pass uint8, or floats from 0 to 1"
        )
    least, most = float(array.min()), float(array.max())
    if not np.isfinite([least, most]).all():
        raise ImageError(f"{name} holds values that aren't finite")
    if least < -ROUNDING or most > 1 + ROUNDING:
        advice = (
            "it looks normalised, which the model does by itself"
            if least < -ROUNDING
            else "divide levels by 255, and don't normalise them"
        )
        raise ImageError(
            f"{name} holds floats from {least:.3g} to {most:.3g}, and not from 0 to 1; {advice}"
        )
    levels: np.ndarray = (255 * array.astype(np.float32)).round().clip(0, 255).astype(np.uint8)
    return levels
