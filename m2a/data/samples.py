"""Finding labelled frames: class folders, a `path,label` CSV, or images with masks."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from m2a.data.tables import read_list, read_table
from m2a.errors import DataError, ImageError

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"}
VOID = 255  # a mask's value where nothing is labelled

# CarlaTTA's classes in training order, with CARLA's own ids.
CARLA_CLASSES = {
    "road": 7, "sidewalk": 8, "building": 1, "wall": 11, "fence": 2, "pole": 5,
    "traffic light": 18, "traffic sign": 12, "vegetation": 9, "terrain": 22, "sky": 13,
    "person": 4, "vehicle": 10, "road line": 6,
}  # fmt: skip


@dataclass(frozen=True)
class Mask:
    """A file of class indices, one for each pixel."""

    path: Path
    carla: bool = False

    def read(self) -> NDArray[np.uint8]:
        try:
            with Image.open(self.path) as file:
                values = np.asarray(ImageOps.exif_transpose(file))
        except (OSError, SyntaxError, ValueError) as error:
            raise ImageError(f"{self.path} can't be read: {error}") from error
        if values.ndim == 3:
            coloured = values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any()
            if coloured and not self.carla:
                raise DataError(f"{self.path} is coloured; a mask holds class indices 0, 1, 2, …")
            values = values[..., 0]
        if values.max() > VOID:
            raise DataError(f"{self.path} holds values over {VOID}; a mask holds class indices")
        if self.carla:
            table = np.full(256, VOID, np.uint8)
            table[list(CARLA_CLASSES.values())] = range(len(CARLA_CLASSES))
            values = table[values]
        return values.astype(np.uint8)


@dataclass(frozen=True)
class Sample:
    path: Path
    truth: str | Mask  # a class's name, or a mask
    columns: dict[str, str] = field(default_factory=dict)


def find_samples(data: Path) -> list[Sample]:
    """The samples of any supported layout, in the CSV's order or else by name."""
    if not data.exists():
        raise DataError(f"{data} doesn't exist")
    if data.is_file():
        is_carla = data.suffix.lower() == ".txt" and "/camera/" in "".join(read_list(data)[:1])
        samples = _from_carla_list(data) if is_carla else _from_csv(data)
    elif (data / "images").is_dir() and (data / "masks").is_dir():
        samples = _from_masks(data)
    else:
        folders = [folder for folder in sorted(data.iterdir(), key=_natural) if folder.is_dir()]
        samples = [
            Sample(path, folder.name, {"folder": str(path.parent)})
            for folder in folders
            if not _is_hidden(folder.name)
            for path in find_images(folder)
        ]
    if not samples:
        raise DataError(
            f"no labelled images in {data}; give a folder of class folders, a CSV of path,label, "
            "or a folder with images/ and masks/"
        )
    return samples


def find_images(folder: Path) -> list[Path]:
    """Image files at any depth, with frame2 before frame10. Stray files are passed over."""
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    shown = (p for p in paths if not any(map(_is_hidden, p.relative_to(folder).parts)))
    return sorted((path for path in shown if path.is_file()), key=_natural)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _natural(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", path.as_posix())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _from_csv(table: Path) -> list[Sample]:
    spellings: dict[str, str] = {}  # "Cod" and "cod" are one class
    samples = []
    for row in read_table(table, ["path", "label"]):
        path = table.parent / row["path"].replace("\\", "/")
        label = spellings.setdefault(row["label"].casefold(), row["label"])
        samples.append(Sample(path, label, {"folder": str(path.parent)} | row))
    return samples


def _from_masks(data: Path) -> list[Sample]:
    def key(path: Path, under: str) -> Path:
        return path.relative_to(data / under).with_suffix("")

    masks = {key(path, "masks"): path for path in find_images(data / "masks")}
    images = find_images(data / "images")
    if lonely := [path for path in images if key(path, "images") not in masks]:
        raise DataError(f"{lonely[0]} has no mask of the same name in {data / 'masks'}")
    return [Sample(p, Mask(masks[key(p, "images")]), {"folder": str(p.parent)}) for p in images]


def _from_carla_list(listing: Path) -> list[Sample]:
    lines = read_list(listing)
    return carla_samples(listing.parent, lines)


def carla_samples(root: Path, frames: list[str]) -> list[Sample]:
    return [
        Sample(root / frame, Mask(root / frame.replace("camera", "segmentation"), carla=True))
        for frame in frames
    ]
