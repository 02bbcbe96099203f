"""What YOLO, Pascal VOC and masks share: a file of labels for each image, and lists of splits."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from m2a.data.files import SUFFIXES, Note, find_files, find_images, note_left_out, note_some
from m2a.data.tables import read_text
from m2a.errors import DataError


@dataclass(frozen=True)
class MirroredSet:
    images: Path
    labels: Path  # which mirrors `images`, or is the same folder
    listing: Path | None = None  # a split's list of some of the images

    def image_files(self) -> list[Path]:
        images = find_images(self.images)
        if not self.listing:
            return images
        by_name = {key(path, self.images): path for path in images}
        by_name |= {normalize("NFC", p.relative_to(self.images).as_posix()): p for p in images}
        listed = []
        for where, names in listed_names(self.listing):
            if not (path := next((by_name[name] for name in names if name in by_name), None)):
                raise DataError(f"{where} lists {names[0]!r}, which isn't in {self.images}")
            listed.append(path)
        return listed

    def pairs(
        self, is_labels: Callable[[Path], bool], kind: str, note: Note
    ) -> dict[Path, Path | None]:
        """Each image with the file of its name, if there is one."""
        files = list(filter(is_labels, find_files(self.labels)))
        by_key = {key(file, self.labels): file for file in files}
        pairs = {image: by_key.get(key(image, self.images)) for image in find_images(self.images)}
        note_left_out(sorted(set(files) - set(pairs.values())), f"the {kind} of no image", note)
        return pairs

    def with_labels(
        self, files: Mapping[Path, Path | None], suffix: str, note: Note
    ) -> dict[Path, Path | None]:
        """The images with their files of labels. One without a file has no objects."""
        pairs = {image: files.get(image) for image in self.image_files()}
        if pairs and not any(pairs.values()):
            raise DataError(
                f"no image in {self.listing or self.images} has a {suffix} of the same name in "
                f"{self.labels}"
            )
        bare = [image for image, file in pairs.items() if not file]
        note_some(bare, "taken to show no objects, as without a label file", note)
        return pairs


def key(path: Path, under: Path) -> str:
    """What an image shares with its labels' file, in a folder that mirrors its own."""
    return normalize("NFC", path.relative_to(under).with_suffix("").as_posix())


def bare_name(name: str) -> str:
    """Without an image's suffix, which some tools keep in the name of its labels' file."""
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in SUFFIXES else name


def listed_names(listing: Path) -> Iterator[tuple[str, list[str]]]:
    """Each line's place, and what it may mean.

    A path starts wherever the list was written, so any end of it may be the image's. In Pascal's
    list of one class, a flag follows each name.
    """
    for number, line in enumerate(read_text(listing).splitlines(), 1):
        line = normalize("NFC", line.strip().replace("\\", "/"))
        paths = (PurePosixPath(name).parts for name in (line, re.sub(r"\s+(-1|0|1)$", "", line)))
        if ends := ["/".join(parts[start:]) for parts in paths for start in range(len(parts))]:
            yield f"{listing}, line {number}", ends
