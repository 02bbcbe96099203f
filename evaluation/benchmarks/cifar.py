"""CIFAR-10-C and CIFAR-100-C: `<corruption>.npy` with severity 1 first, and `labels.npy`."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from evaluation.benchmarks.base import Domain, Frame, Reading, Selection
from evaluation.benchmarks.folder import read_folder
from evaluation.corruptions import CORRUPTIONS
from evaluation.download import Archive
from m2a.errors import DataError
from m2a.media import encode_png

SEVERITIES = 5
CIFAR10_CLASSES = [
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"
]  # fmt: skip
ARCHIVES = {
    10: [Archive(2535967, "CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499", 2.9, CORRUPTIONS)],
    100: [
        Archive(3555552, "CIFAR-100-C.tar", "11f0ed0f1191edbf9fa23466ae6021d3", 2.9, CORRUPTIONS)
    ],
}


def read_cifar_c(selection: Selection, classes: int) -> Reading:
    places = (selection.data, selection.data / f"CIFAR-{classes}-C")
    folder = next((place for place in places if (place / "labels.npy").is_file()), None)
    if folder is None:
        return read_folder(selection)
    truths = _memory_map(folder / "labels.npy")
    indices = _model_indices(selection, classes)
    if truths.max() >= classes:
        raise DataError(f"{folder} has more than {classes} classes; is it the other CIFAR set?")
    domains = []
    for name in selection.corruptions:
        path = folder / f"{name}.npy"
        images = _memory_map(path)
        if images.dtype != np.uint8 or images.ndim != 4 or len(images) % SEVERITIES:
            raise DataError(f"{path} must hold uint8 images, equally many for each severity")
        each = len(images) // SEVERITIES
        rows = range((selection.severity - 1) * each, selection.severity * each)
        frames = [Frame(partial(_png, path, n), indices[truths[n % len(truths)]]) for n in rows]
        domains.append(Domain(name, frames[: selection.samples]))
    return Reading(domains, f"the published layout in {folder}", published=True)


def _model_indices(selection: Selection, classes: int) -> list[int]:
    labels = [label.casefold() for label in selection.scorer.labels]
    if len(labels) != classes:
        raise DataError(
            f"the served model has {len(labels)} classes; serve one fine-tuned on CIFAR-{classes}"
        )
    if classes == len(CIFAR10_CLASSES) and set(labels) == set(CIFAR10_CLASSES):
        return [labels.index(name) for name in CIFAR10_CLASSES]
    return list(range(classes))


def _memory_map(path: Path) -> np.ndarray:
    try:
        array: np.ndarray = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"can't read {path}: {error}") from error
    return array


def _png(path: Path, row: int) -> bytes:
    return encode_png(Image.fromarray(np.array(_memory_map(path)[row])))
