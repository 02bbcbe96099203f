"""Where labelling tools put a data set's boxes, and its splits."""

import os
import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from m2a.data.files import (
    entries,
    find_files,
    find_images,
    is_image,
    key,
    locate,
    parent,
    subfolders,
)
from m2a.data.split_names import split_in, split_named
from m2a.data.tables import read_text
from m2a.data.voc_layout import find_voc
from m2a.data.yolo_classes import YAML, is_name_list
from m2a.errors import DataError

EXPORTED_JSON = re.compile(r"instances(_.*)?\.json|.*\.coco\.json", re.IGNORECASE)
CVAT_FOLDER = re.compile(r"obj_.+_data", re.IGNORECASE)


@dataclass(frozen=True)
class YoloSet:
    images: Path
    labels: Path  # which mirrors `images`, or is the same folder
    listing: Path | None = None  # a split's list of some of the images

    @property
    def name_folders(self) -> list[Path]:
        """Where the classes may be named: from here up to the data set's root, and no further."""
        folders = [self.labels, self.images]
        if self.images.name.lower() == "data":
            folders.append(parent(self.images))
        while _is_inner(Path(os.path.abspath(folders[-1])).name):
            folders.append(parent(folders[-1]))
        return folders

    def label_files(self) -> tuple[dict[Path, Path | None], list[Path]]:
        """Each image's label file, and the label files that are left over."""
        texts = {key(p, self.labels): p for p in find_files(self.labels) if _is_labels(p)}
        files = {path: texts.get(key(path, self.images)) for path in find_images(self.images)}
        strays = sorted(set(texts.values()) - set(files.values()))
        return {path: files[path] for path in self.image_files()}, strays

    def image_files(self) -> list[Path]:
        images = find_images(self.images)
        return _listed(self.listing, self.images, set(images)) if self.listing else images


def find_yolo(data: Path) -> YoloSet | None:
    if data.is_file():
        is_listing = data.suffix.lower() == ".txt" and split_named(data.stem)
        whole = find_yolo(data.parent) if is_listing else None
        return whole and YoloSet(whole.images, whole.labels, data)
    folders = {folder.name.lower(): folder for folder in subfolders(data)}
    if "images" in folders and _holds_labels(folders.get("labels")):
        return YoloSet(folders["images"], folders["labels"])
    if (labels := _mirror_of_images(data)) and _holds_labels(labels):
        return YoloSet(data, labels)
    exported = _cvat_folders(data)
    is_wrapped = list(folders) in (["images"], ["data"])  # the second is FiftyOne's
    only = exported or (list(folders.values()) if is_wrapped else [])
    for folder in [data, *only] if len(only) == 1 else [data]:
        if CVAT_FOLDER.fullmatch(folder.name) or _has_labels_beside_images(folder):
            return YoloSet(folder, folder)
    return None


def find_coco(data: Path) -> list[Path]:
    """The COCO files that a path stands for."""
    if data.is_file():
        return [data] if data.suffix.lower() == ".json" else []
    folders = [data, *(f for f in subfolders(data) if f.name.lower() == "annotations")]
    files = [p for f in folders for p in entries(f) if p.suffix.lower() == ".json" and p.is_file()]
    # COCO's own keypoints have boxes too, but only of people.
    exported = [file for file in files if EXPORTED_JSON.fullmatch(file.name)]
    own = parent(data) / "annotations" / f"instances_{Path(os.path.abspath(data)).name}.json"
    return exported or list(filter(_looks_like_coco, files)) or ([own] if own.is_file() else [])


def has_boxes(data: Path) -> bool:
    return bool(find_coco(data) or find_yolo(data) or find_voc(data))


def box_splits(root: Path) -> dict[str, Path]:
    """Splits that aren't whole data sets in folders of their own. A lone one is no split."""
    yolo = find_yolo(root)
    inner = subfolders(yolo.images) if yolo else []
    lists = [p for p in entries(root) if p.suffix.lower() == ".txt"] if yolo else []
    for named in (
        [(split_in(file.stem), file) for file in find_coco(root)],
        [(split_in(folder.name), folder) for folder in _cvat_folders(root)],
        [(split_named(folder.name), folder) for folder in inner],
        [(split_named(file.stem), file) for file in lists],
    ):
        splits = {split: path for split, path in reversed(named) if split}
        if len(splits) > 1:
            return {split: path for split, path in sorted(splits.items()) if has_boxes(path)}
    voc = None if yolo or find_coco(root) else find_voc(root)
    return voc.splits() if voc else {}


def described_folder(data: Path) -> Path:
    """A data.yaml stands for its folder. The paths in it are too often wrong to follow."""
    return data.parent if data.suffix.lower() in YAML and data.is_file() else data


def _looks_like_coco(file: Path) -> bool:
    """Without parsing it, so that one that was cut short is reported and not passed over."""
    content = file.read_bytes() if os.access(file, os.R_OK) else b""
    is_cut = content.count(b"{") > content.count(b"}")
    has_shapes = b'"bbox"' in content or b'"segmentation"' in content
    return b'"file_name"' in content and b'"images"' in content and (has_shapes or is_cut)


def _cvat_folders(root: Path) -> list[Path]:
    return [folder for folder in subfolders(root) if CVAT_FOLDER.fullmatch(folder.name)]


def _mirror_of_images(data: Path) -> Path | None:
    """labels/val for images/val, and val/labels for val/images."""
    whole = Path(os.path.abspath(data))
    if whole.name.lower() == "images":
        root, split = parent(data), ""
    elif whole.parent.name.lower() == "images":
        root, split = parent(parent(data)), whole.name
    else:
        return None
    return next((f / split for f in subfolders(root) if f.name.lower() == "labels"), None)


def _holds_labels(folder: Path | None) -> bool:
    return folder is not None and any(map(_is_labels, folder.rglob("*")))


def _has_labels_beside_images(folder: Path) -> bool:
    """Captions lie beside images too, but don't start with two numbers."""
    files = entries(folder)
    stems = {path.stem for path in files if is_image(path)}
    texts = (path for path in files if path.stem in stems and _is_labels(path))
    return any(re.match(rb"\W*\d[\d.]*\s+-?[\d.]", path.read_bytes()) for path in texts)


def _is_labels(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and not is_name_list(path) and path.is_file()


def _is_inner(name: str) -> bool:
    return bool(name.lower() == "images" or split_named(name) or CVAT_FOLDER.fullmatch(name))


def _listed(listing: Path, folder: Path, images: Container[Path]) -> list[Path]:
    """A list's paths start wherever it was written, so their ends are matched."""
    listed = []
    for number, line in enumerate(map(str.strip, read_text(listing).splitlines()), 1):
        if parts := PurePosixPath(line.replace("\\", "/")).parts:
            ends = (locate(folder, "/".join(parts[start:])) for start in range(len(parts)))
            if not (path := next((end for end in ends if end in images), None)):
                raise DataError(f"{listing}, line {number} lists {line!r}, which isn't in {folder}")
            listed.append(path)
    return listed
