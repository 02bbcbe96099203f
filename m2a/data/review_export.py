"""A stream's labelled frames as a zip.

A classifier's has a folder for each class, and a list of the exact labels. A multi-label model's
has a table of tags, as Roboflow exports one. A detector's is in `coco_export`.
"""

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from io import RawIOBase, StringIO
from pathlib import Path
from typing import Any
from unicodedata import normalize

from pydantic import BaseModel, ValidationError

from m2a.data.files import find_images, subfolders
from m2a.data.tables import no_formula
from m2a.errors import DataError

FORMAT, VERSION = "m2a-review-export", 1
MANIFEST, TAGS_TABLE = "review.json", "_classes.csv"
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
    label: str | Sequence[str]
    time: float
    content: bytes


Member = tuple[str, bytes | str]  # a file's path in the zip, and its content
# By which `finetune` knows that the frames may be degraded, and doesn't calibrate on them.
MARK: Member = MANIFEST, Manifest(format=FORMAT, version=VERSION).model_dump_json()


def in_class_folders(stream: str, images: Iterable[LabelledImage]) -> Iterator[Member]:
    manifest = Manifest(format=FORMAT, version=VERSION)
    for image in images:
        assert isinstance(image.label, str)
        path = f"{_folder_name(image.label)}/{image.name}"
        yield path, image.content
        frame = ExportedFrame(path=path, label=image.label, stream=stream, time=image.time)
        manifest.frames.append(frame)
    yield MANIFEST, manifest.model_dump_json(indent=1)


def with_tags_table(classes: Sequence[str], images: Iterable[LabelledImage]) -> Iterator[Member]:
    table = StringIO()
    writer = csv.writer(table)
    writer.writerow(["filename", *map(no_formula, classes)])
    for image in images:
        yield image.name, image.content
        tags = {image.label} if isinstance(image.label, str) else set(image.label)
        writer.writerow([image.name, *(int(name in tags) for name in classes)])
    yield TAGS_TABLE, table.getvalue()
    yield MARK


def zipped(members: Iterable[Member]) -> Iterator[bytes]:
    """Piece by piece, so that an export needs neither memory nor disk."""
    pipe = _Pipe()
    # Written this way, a file's size follows it, which some readers take only if it is deflated.
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path, content in members:
            archive.writestr(path, content)
            yield pipe.take()
    yield pipe.take()


class _Pipe(RawIOBase):
    def __init__(self) -> None:
        self._written = bytearray()

    def write(self, data: Any) -> int:
        self._written += data
        return len(data)

    def take(self) -> bytes:
        taken, self._written = self._written, bytearray()
        return bytes(taken)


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
