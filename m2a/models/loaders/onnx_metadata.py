"""What an ONNX file's metadata says of its classes and images: ONNX's keys, and Ultralytics'."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import PositiveInt, TypeAdapter

from m2a.errors import ModelError
from m2a.models.adapters import Channels
from m2a.models.preprocessing import Preprocessing

T = TypeVar("T")

FORMAT = "m2a-onnx"  # of an export
VERSION = 2
NAME_KEYS = ("names", "labels", "classes", "class_names", "id2label")
LONGEST_VALUE = 1 << 22
PIXEL_FORMATS: dict[str, Channels] = {"rgb8": "rgb", "bgr8": "bgr", "gray8": "grey"}
# What the network takes for black and for white.
PIXEL_RANGES = {
    "nominalrange_0_255": (0, 255),
    "nominalrange_16_235": (16, 235),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (-1, 1),
}


class Metadata:
    def __init__(self, name: str, values: Mapping[str, str]) -> None:
        self.name = name
        self.values = {key.lower(): value.strip() for key, value in values.items()}
        self.task = self.values.get("task", "")  # such as detect, in Ultralytics' words
        self.stride: int = _literal(self.values.get("stride", ""), PositiveInt) or 0

    def names(self, classes: int = 0) -> dict[int, str]:
        """By index. A list of another length than the `classes` is about something else."""
        given = (self.values[key] for key in NAME_KEYS if key in self.values)
        text = next((value for value in given if not value.isdigit()), "")  # not their number
        if text.startswith(("{", "[", "(")):
            names = _literal(text, dict[int, str | int] | list[str | int]) or {}
        else:
            separator = next((mark for mark in "\n;" if mark in text), ",")
            names = [name.strip() for name in text.split(separator) if name.strip()]
        if isinstance(names, list):
            fits = not classes or len(names) in (classes, max(classes, 2))
            names = dict(enumerate(names)) if fits else {}
        return {index: str(name) for index, name in names.items()}

    @property
    def size(self) -> tuple[int, int] | None:
        size = _literal(self.values.get("imgsz", ""), tuple[int, int] | int)
        return (size, size) if isinstance(size, int) else size

    @property
    def channels(self) -> Channels:
        return self._choice("Image.BitmapPixelFormat", PIXEL_FORMATS) or "rgb"

    def preprocessing(self, usual: Preprocessing) -> Preprocessing | None:
        """None if it doesn't say."""
        if self.values.get("image.colorspacegamma", "srgb").lower() != "srgb":
            return None
        if found := self._choice("Image.NominalPixelRange", PIXEL_RANGES):
            return with_range(usual, *found)
        if self.task == "classify":
            return replace(with_range(usual, 0, 1), crop=1.0)
        return None

    def _choice(self, key: str, choices: Mapping[str, T]) -> T | None:
        value = self.values.get(key.lower(), "")
        if value and value.lower() not in choices:
            raise ModelError(
                f"{self.name} has the {key} {value[:40]!r}, and m2a reads {', '.join(choices)}"
            )
        return choices.get(value.lower())


def _literal(text: str, kind: Any) -> Any:
    """None for a value of another kind, since any program may use these keys for its own ends."""
    try:
        return TypeAdapter(kind).validate_python(ast.literal_eval(text[:LONGEST_VALUE]))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def with_range(usual: Preprocessing, black: float, white: float) -> Preprocessing:
    return replace(usual, mean=(-black / (white - black),) * 3, std=(1 / (white - black),) * 3)
