"""What a stream's methods take, whether it runs here or on a server."""

from collections.abc import Iterable
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from m2a.errors import ArgumentError
from m2a.media.arrays import is_array

FOR_ONE_CALL = ("roi", "threshold")


def named(images: Any) -> Iterable[tuple[str | None, Any]]:
    """Each image of a batch, or a single one, with what an error calls it. A path names itself."""
    if is_array(images):
        single = images.ndim != 4
    else:
        whole = isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read")
        single = whole or not (isinstance(images, Iterable) or hasattr(images, "__getitem__"))
    for place, image in enumerate([images] if single else images):
        name = "images" if single else f"images[{place}]"
        yield None if isinstance(image, str | PathLike) else name, image


def listed_labels(labels: Any, count: int, is_single: bool) -> list[Any]:
    """One image's label needn't be in a list, and an index stands for its class."""

    def spelled(label: Any) -> Any:
        if isinstance(label, str) or (isinstance(label, Integral) and int(label) >= 0):
            return str(label)
        if not isinstance(label, list | tuple | set | None):
            raise ArgumentError(f"a label must be a class's name or index, not {shown(label)}")
        return None if label is None else list(map(str, label))

    labels = labels.tolist() if is_array(labels) else labels
    is_lone = isinstance(labels, str) or not isinstance(labels, Iterable)
    labels = [labels] if is_lone else list(labels)
    if count == 1 and not is_single and len(labels) != 1:
        labels = [labels]
    if len(labels) != count:
        raise ArgumentError(f"{count} images need as many labels, not {len(labels)}")
    return list(map(spelled, labels))


def check_options(adapt: object, top_k: object, overrides: Iterable[str]) -> None:
    if not (isinstance(adapt, Integral | np.bool_) and adapt in (True, False)):
        raise ArgumentError(f"adapt must be True or False, not {shown(adapt)}")
    if not (isinstance(top_k, Integral) and int(top_k) >= 1):
        raise ArgumentError(f"top_k must be a whole number, 1 or more, not {shown(top_k)}")
    if unknown := [name for name in overrides if name not in FOR_ONE_CALL]:
        raise ArgumentError(
            f"predict takes adapt, top_k, roi and threshold, not {unknown[0]}; `change` changes "
            "the other settings"
        )


def checked_path(path: object) -> Path:
    if not isinstance(path, str | PathLike) or not str(path) or "\0" in str(path):
        raise ArgumentError(f"path must be a file's path, not {shown(path)}")
    return Path(path)


def shown(value: object) -> str:
    """A network or a file's content would take pages."""
    text = repr(value)
    return text if len(text) <= 100 and "\n" not in text else f"a {type(value).__name__} object"
