"""A stream's labelled frames as a zip: a folder for each class, and a list of the exact labels."""

import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from unicodedata import normalize

from pydantic import BaseModel, ValidationError

from m2a.data.files import find_images, subfolders
from m2a.errors import DataError

FORMAT, VERSION = "m2a-review-export", 1
MANIFEST = "review.json"
LONGEST_MANIFEST = 64 << 20


class ExportedFrame(BaseModel):
    path: str
    label: str
    stream: str
    time: float


class Manifest(BaseModel):
    format: str
    version: int
    frames: list[ExportedFrame] = []


@dataclass(frozen=True)
class LabelledImage:
    name: str
    label: str
    time: float
    content: bytes


def write_export(file: IO[bytes], stream: str, images: Iterable[LabelledImage]) -> None:
    manifest = Manifest(format=FORMAT, version=VERSION)
    with zipfile.ZipFile(file, "w") as archive:
        for image in images:
            path = f"{_folder_name(image.label)}/{image.name}"
            archive.writestr(path, image.content)
            frame = ExportedFrame(path=path, label=image.label, stream=stream, time=image.time)
            manifest.frames.append(frame)
        archive.writestr(MANIFEST, manifest.model_dump_json(indent=1))


def is_export(data: Path) -> bool:
    return (data / MANIFEST).is_file()


def read_export(folder: Path) -> list[tuple[Path, str]]:
    """Each image with its label. One that was moved to another class's folder has that class."""
    path = folder / MANIFEST
    try:
        with path.open("rb") as file:
            manifest = Manifest.model_validate_json(file.read(LONGEST_MANIFEST))
    except ValidationError as error:
        raise DataError(f"{path} is damaged; export again, or delete it") from error
    if manifest.format != FORMAT or manifest.version > VERSION:
        raise DataError(f"{path} isn't in format {VERSION} of {FORMAT}; upgrade m2a, or delete it")
    listed = {frame.path: frame.label for frame in manifest.frames}
    by_folder = {Path(path).parent.name: label for path, label in listed.items()}
    samples = []
    for class_folder in subfolders(folder):
        name = normalize("NFC", class_folder.name)
        for image in find_images(class_folder):
            label = listed.get(f"{name}/{image.name}") or by_folder.get(name, name)
            samples.append((image, label))
    return samples


def _folder_name(label: str) -> str:
    """A label may hold what no file system takes, such as a slash."""
    return re.sub(r"[^\w ,()+-]", "_", normalize("NFC", label))[:60].strip() or "_"
