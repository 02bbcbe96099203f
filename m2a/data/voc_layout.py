"""Where Pascal VOC's files lie: in its own folders, in other tools', or beside the images."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from m2a.data.files import (
    SUFFIXES,
    bare_name,
    entries,
    find_files,
    find_images,
    key,
    parent,
    subfolders,
)
from m2a.data.split_names import split_named
from m2a.data.tables import read_text
from m2a.errors import DataError

IMAGE_FOLDERS = ("jpegimages", "images", "pngimages", "data")
XML_FOLDERS = ("annotations", "annotation", "labels", "xmls", "xml")
CLASS_MASKS = "segmentationclass"
MASK_FOLDERS = (CLASS_MASKS, "segmentationclassaug", "segmentationobject")
ROOT_TAG = re.compile(rb"<(\w+:)?annotation[\s>/]", re.IGNORECASE)


@dataclass(frozen=True)
class VocSet:
    root: Path
    images: Path
    labels: Path  # which mirrors `images`, or is the same folder
    listing: Path | None = None  # of a split's images

    @property
    def has_masks(self) -> bool:
        """Whether the labels are masks, and not boxes."""
        return self.labels.name.lower() == CLASS_MASKS

    def label_files(self) -> dict[str, Path]:
        files = find_images(self.labels) if self.has_masks else find_files(self.labels)
        return {bare_name(key(p, self.labels)): p for p in files if self.has_masks or _is_xml(p)}

    def image_files(self) -> list[Path]:
        images = find_images(self.images)
        if not self.listing:
            return images
        by_name = {normalize("NFC", p.relative_to(self.images).as_posix()): p for p in images}
        by_name = {key(path, self.images): path for path in images} | by_name
        listed = []
        for number, names in _listed(self.listing):
            if not (path := next((by_name[name] for name in names if name in by_name), None)):
                where = f"{self.listing}, line {number}"
                raise DataError(f"{where} lists {names[0]!r}, which isn't in {self.images}")
            listed.append(path)
        return listed

    def splits(self) -> dict[str, Path]:
        """Those that have labels, which Pascal's own test images lack. A lone one is no split."""
        inner = {split_named(folder.name): folder for folder in subfolders(self.images)}
        if len(folders := {s: f for s, f in inner.items() if s and find_voc(f)}) > 1:
            return folders
        sets = _child(self.root, "imagesets")
        sets = sets and (_child(sets, "segmentation" if self.has_masks else "main") or sets)
        files = {p.stem.lower(): p for p in entries(sets) if _is_list(p)} if sets else {}
        lists = {split: file for stem, file in files.items() if (split := split_named(stem))}
        if "trainval" in files and "val" not in lists:
            lists.setdefault("train", files["trainval"])
        labelled = self.label_files().keys()
        return {
            split: file
            for split, file in (lists.items() if len(lists) > 1 else ())
            if any(bare_name(name) in labelled for _, names in _listed(file) for name in names)
        }


def find_voc(data: Path) -> VocSet | None:
    """From its root or a folder above it, one of its folders, or a list in ImageSets."""
    if data.is_file():
        return _from_listing(data) if _is_list(data) else None
    if found := _from_root(data) or _from_part(data):
        return found
    folders = subfolders(data)
    if _describes_any(_beside_images(data)):
        return VocSet(data, data, data)
    if len(folders) == 1 and folders[0].name.lower() in IMAGE_FOLDERS:
        return find_voc(folders[0])
    nested = [
        found
        for folder in folders
        if folder.name.lower().startswith("voc") and not folder.is_symlink()
        for found in [_from_root(folder) or (find_voc(folder) if subfolders(folder) else None)]
        if found
    ]
    if len(nested) > 1:
        raise DataError(f"{data} holds {len(nested)} VOC sets; give one, such as {nested[0].root}")
    return nested[0] if nested else None


def voc_masks(voc: VocSet) -> Path | None:
    folder = _child(voc.root, CLASS_MASKS)
    return folder if folder and entries(folder) else None


def _from_root(root: Path, split: str = "") -> VocSet | None:
    folders = {folder.name.lower(): folder / split for folder in subfolders(root)}
    folders = {name: folder for name, folder in folders.items() if folder.is_dir()}
    if not (images := next((folders[name] for name in IMAGE_FOLDERS if name in folders), None)):
        return None
    for name in XML_FOLDERS:
        if name in folders and _describes_any(list(filter(_is_xml, folders[name].rglob("*")))):
            return VocSet(root, images, folders[name])
    return VocSet(root, images, folders[CLASS_MASKS]) if CLASS_MASKS in folders else None


def _from_part(folder: Path) -> VocSet | None:
    whole = Path(os.path.abspath(folder))
    if whole.name.lower() not in ("jpegimages", *XML_FOLDERS, CLASS_MASKS) and subfolders(folder):
        return None  # class folders, whose images may have boxes too
    if whole.parent.name.lower() in IMAGE_FOLDERS and split_named(whole.name):
        return _from_root(parent(parent(folder)), whole.name)
    if whole.name.lower() not in (*IMAGE_FOLDERS, *XML_FOLDERS, CLASS_MASKS):
        return None
    voc = _from_root(parent(folder))
    if voc and whole.name.lower() == CLASS_MASKS:
        return replace(voc, labels=parent(folder) / whole.name)
    return voc if voc and whole.name in (voc.images.name, voc.labels.name) else None


def _from_listing(listing: Path) -> VocSet | None:
    above = [folder.name.lower() for folder in Path(os.path.abspath(listing)).parents][:2]
    if "imagesets" not in above:
        return None
    voc = _from_root(parent(listing.parent if above[0] == "imagesets" else parent(listing.parent)))
    if voc and above[0] == "segmentation":
        voc = replace(voc, labels=voc_masks(voc) or voc.labels)
    return voc and replace(voc, listing=listing)


def _listed(listing: Path) -> list[tuple[int, list[str]]]:
    """Each line's number, and what it may mean: a class's own list has a flag after each name."""
    lines = []
    for number, line in enumerate(read_text(listing).splitlines(), 1):
        if line := normalize("NFC", line.strip().replace("\\", "/")):
            names = [line, re.sub(r"\s+(-1|0|1)$", "", line)]
            lines.append((number, names + [PurePosixPath(name).name for name in names]))
    return lines


def _beside_images(folder: Path) -> list[Path]:
    files = entries(folder)
    has_images = any(path.suffix.lower() in SUFFIXES for path in files)
    return list(filter(_is_xml, files)) if has_images else []


def _describes_any(files: list[Path]) -> bool:
    """Cameras and map programs leave XML about too. The NULs are UTF-16's."""
    readable = (file for file in files if os.access(file, os.R_OK))
    return any(ROOT_TAG.search(_start(file).replace(b"\0", b"")) for file in readable)


def _start(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(4096)


def _child(folder: Path, name: str) -> Path | None:
    return next((each for each in subfolders(folder) if each.name.lower() == name), None)


def _is_xml(path: Path) -> bool:
    return path.suffix.lower() == ".xml" and path.is_file()


def _is_list(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and path.is_file()
