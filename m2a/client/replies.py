"""From a reply's JSON to the library's results."""

import base64
from dataclasses import fields
from io import BytesIO
from typing import Any, TypeVar

from PIL import PngImagePlugin
from PIL.Image import Image, frombytes

from m2a.results import Crossing, Detection, Detections, Guess, Prediction, Segmentation, Tagging

T = TypeVar("T")


def result_of(found: dict[str, Any]) -> Prediction | Detections:
    if "boxes" in found:
        boxes = [_made(Detection, each, box=tuple(each["box"])) for each in found["boxes"]]
        events = found.get("events") and [_made(Crossing, each) for each in found["events"]]
        return _made(Detections, found, boxes=boxes, events=events)
    top = [_made(Guess, each) for each in found["top"]]
    if "mask" in found:
        return _made(Segmentation, found, top=top, mask=_mask(found["mask"]))
    return _made(Tagging if "tags" in found else Prediction, found, top=top)


def _made(kind: type[T], found: dict[str, Any], **read: Any) -> T:
    """A newer server's further fields are left out."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in found.items() if name in names} | read)


def _mask(text: str) -> Image:
    """The library's has no palette."""
    png = PngImagePlugin.PngImageFile(BytesIO(base64.b64decode(text)))
    return frombytes("L", png.size, png.tobytes())
