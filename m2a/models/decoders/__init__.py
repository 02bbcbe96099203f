"""From an ONNX file's outputs to a task's logits. `boxes.py` says how to add a layout."""

from importlib import import_module

from m2a.models.decoders.boxes import BoxDecoder

# What `--layout` takes. Each is the name of a module in this folder.
LAYOUTS = (
    "yolov5",
    "yolov8",
    "yolox",
    "end2end",
    "rtdetr",
    "rfdetr",
)


def decoders_of(layout: str) -> list[type[BoxDecoder]]:
    """Those that its module defines. There are several where exporters differ."""
    module = import_module(f"{__name__}.{layout}")
    own = (v for v in vars(module).values() if getattr(v, "__module__", "") == module.__name__)
    return [each for each in own if isinstance(each, type) and issubclass(each, BoxDecoder)]
