"""The published layouts, whose images are corrupted already."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from evaluation.benchmarks.folder import Reading, Selection, generate, read_folder
from evaluation.corruptions import CORRUPTIONS
from evaluation.footage import Frame, Stage, frames_of, shuffled
from m2a.data.masks import CARLA_CLASSES
from m2a.data.samples import Sample, find_samples
from m2a.data.tables import read_list
from m2a.errors import DataError
from m2a.media import encode_png

IMAGENET_SAMPLES = 5000  # as in the paper
SEVERITIES = 5
CIFAR10_CLASSES = [
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"
]  # fmt: skip
CARLA_LISTS = "segmentation/datasets/carla_lists/ in github.com/mariodoebler/test-time-adaptation"
SCENARIOS = {
    "clear2fog": "clear_fog",
    "clear2rain": "clear_rain",
    "day2night": "day_night",
    "dynamic": "dynamic",
}


def read_imagenet_c(selection: Selection) -> Reading:
    """`<corruption>/<severity>/<wnid>/*.JPEG`."""
    data, ids = selection.data, selection.ids
    if not selection.samples and not ids:
        selection = replace(selection, samples=IMAGENET_SAMPLES)
    if not any((data / name).is_dir() for name in CORRUPTIONS):
        return generate(selection, _imagenet_samples(data, ids), imagenet_crop=True)

    def frames(name: str) -> list[Frame]:
        if not (folder := data / name / str(selection.severity)).is_dir():
            raise DataError(
                f"{folder} is missing; unpack it there, or leave it out of --corruptions"
            )
        return frames_of(_imagenet_samples(folder, ids)[: selection.samples], selection.scorer)

    return _published(data, selection, frames)


def read_cifar_c(selection: Selection, classes: int) -> Reading:
    """`<corruption>.npy` with severity 1 first, and `labels.npy`."""
    places = (selection.data, selection.data / f"CIFAR-{classes}-C")
    folder = next((place for place in places if (place / "labels.npy").is_file()), None)
    if folder is None:
        return read_folder(selection)
    truths = _memory_map(folder / "labels.npy")
    labels = [label.casefold() for label in selection.scorer.labels]
    if len(labels) != classes:
        raise DataError(
            f"the served model has {len(labels)} classes; serve one fine-tuned on CIFAR-{classes}"
        )
    if truths.max() >= classes:
        raise DataError(f"{folder} has more than {classes} classes; is it the other CIFAR set?")
    is_named = sorted(labels) == CIFAR10_CLASSES
    indices = list(map(labels.index, CIFAR10_CLASSES) if is_named else range(classes))

    def frames(name: str) -> list[Frame]:
        images = _memory_map(path := folder / f"{name}.npy")
        if images.dtype != np.uint8 or images.ndim != 4 or len(images) % SEVERITIES:
            raise DataError(f"{path} must hold uint8 images, equally many for each severity")
        each = len(images) // SEVERITIES
        rows = range((selection.severity - 1) * each, selection.severity * each)
        return [
            Frame(path, indices[truths[row % len(truths)]], partial(_png, row))
            for row in rows[: selection.samples]
        ]

    return _published(folder, selection, frames)


def read_carla_tta(selection: Selection) -> Reading:
    """One list of frames for each scenario, such as `day_night_1200.txt`."""
    if (classes := len(selection.scorer.labels)) != len(CARLA_CLASSES):
        raise DataError(
            f"the served model has {classes} classes and CarlaTTA has "
            f"{len(CARLA_CLASSES)}; serve one fine-tuned on clear_train.txt, from {CARLA_LISTS}"
        )

    def frames(name: str) -> list[Frame]:
        files = [f"{SCENARIOS[name]}_1200.txt", f"{SCENARIOS[name]}.txt", f"{name}.txt"]
        for file in files:
            if (path := selection.data / file).is_file():
                return frames_of(find_samples(path)[: selection.samples], selection.scorer)
        raise DataError(
            f"{selection.data} has no {files[0]}; copy it there from {CARLA_LISTS}, or choose "
            "other scenarios with --corruptions"
        )

    return _published(selection.data, selection, frames)


def _published(folder: Path, selection: Selection, frames: Callable[[str], list[Frame]]) -> Reading:
    domains = [Stage(name, frames(name)) for name in selection.corruptions]
    return Reading(domains, f"the published layout in {folder}", published=True)


def _imagenet_samples(folder: Path, ids: Path | None) -> list[Sample]:
    if ids is None:
        return shuffled(find_samples(folder))
    lines = [line.replace("\\", "/") for line in read_list(ids)]
    if wrong := [line for line in lines or [""] if "/" not in line]:
        raise DataError(f"each line of {ids} must be wnid/filename, and {wrong[0]!r} isn't")
    return [Sample(folder / line, line.split("/")[0]) for line in lines]


def _memory_map(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"can't read {path}: {error}") from error


def _png(row: int, path: Path) -> bytes:
    return encode_png(Image.fromarray(_memory_map(path)[row]))
