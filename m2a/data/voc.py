"""Where Pascal VOC's files lie: in its own folders, in other tools', or beside the images."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from m2a.data.boxes import Boxes
from m2a.data.files import (
    SUFFIXES,
    Note,
    entries,
    files_in,
    find_files,
    find_images,
    folders_in,
    has_suffix,
    name_of,
    note_left_out,
    note_some,
    parent,
    subfolders,
)
from m2a.data.masks import Mask
from m2a.data.mirrored import MirroredSet, bare_name, key, listed_names
from m2a.data.split_names import named_splits, split_named
from m2a.data.voc_boxes import named_image, read_boxes
from m2a.errors import DataError

IMAGE_FOLDERS = ("jpegimages", "images", "pngimages", "data")
XML_FOLDERS = ("annotations", "annotation", "labels", "xmls", "xml")
CLASS_MASKS = "segmentationclass"
MASK_FOLDERS = (CLASS_MASKS, "segmentationclassaug", "segmentationobject")
ROOT_TAG = re.compile(rb"<(\w+:)?annotation[\s>/]", re.IGNORECASE)


@dataclass(frozen=True)
class VocSet(MirroredSet):
    root: Path = field(kw_only=True)

    @property
    def has_masks(self) -> bool:
        """Whether the labels are masks, and not boxes."""
        return self.labels.name.lower() == CLASS_MASKS

    @property
    def masks(self) -> Path | None:
        folder = folders_in(self.root).get(CLASS_MASKS)
        return folder if folder and entries(folder) else None

    def label_files(self) -> dict[str, Path]:
        suffixes = SUFFIXES if self.has_masks else [".xml"]
        files = (path for path in find_files(self.labels) if has_suffix(path, *suffixes))
        return {bare_name(key(path, self.labels)): path for path in files}

    def read(self, note: Note) -> Sequence[tuple[Path, Boxes | Mask]]:
        if self.has_masks:  # only some of Pascal's images have one
            masks = self.label_files()
            pairs = {p: masks.get(bare_name(key(p, self.images))) for p in self.image_files()}
            note_some([p for p in pairs if not pairs[p]], "left out, as without a mask", note)
            return [(path, Mask(mask)) for path, mask in pairs.items() if mask]
        files = self.with_labels(_pair(self, note), ".xml", note)
        if self.masks:
            note(f"Using the boxes. To use the masks, give {self.masks}.")
        return read_boxes(files, note)

    def splits(self) -> dict[str, Path]:
        """Those that have labels, which Pascal's own test images lack."""
        inner = ((split_named(folder.name), folder) for folder in subfolders(self.images))
        splits = named_splits((name, folder) for name, folder in inner if name and find_voc(folder))
        if splits or not (sets := folders_in(self.root).get("imagesets")):
            return splits
        sets = folders_in(sets).get("segmentation" if self.has_masks else "main", sets)
        files = {file.stem.lower(): file for file in files_in(sets, ".txt")}
        lists = [(split_named(stem), file) for stem, file in files.items()]
        if "trainval" in files and "val" not in dict(lists):
            lists.append(("train", files["trainval"]))
        labelled = self.label_files()
        return {
            split: file
            for split, file in named_splits(lists).items()
            if any(bare_name(name) in labelled for _, names in listed_names(file) for name in names)
        }


def find_voc(data: Path) -> VocSet | None:
    """From its root or a folder above it, one of its folders, or a list in ImageSets."""
    if data.is_file():
        return _from_listing(data) if has_suffix(data, ".txt") else None
    if found := _from_root(data) or _from_part(data):
        return found
    folders = subfolders(data)
    if _describes_any(files_in(data, ".xml")) and files_in(data, *SUFFIXES):
        return VocSet(data, data, root=data)
    if len(folders) == 1 and folders[0].name.lower() in IMAGE_FOLDERS:
        return find_voc(folders[0])
    inner = (f for f in folders if f.name.lower().startswith("voc") and not f.is_symlink())
    nested = [found for f in inner if subfolders(f) and (found := find_voc(f))]
    if len(nested) > 1:
        raise DataError(f"{data} holds {len(nested)} VOC sets; give one, such as {nested[0].root}")
    return nested[0] if nested else None


def _from_root(root: Path, split: str = "") -> VocSet | None:
    folders = {name: f / split for name, f in folders_in(root).items() if (f / split).is_dir()}
    if not (images := next((folders[name] for name in IMAGE_FOLDERS if name in folders), None)):
        return None
    for name in XML_FOLDERS:
        if name in folders and _describes_any(folders[name].rglob("*")):
            return VocSet(images, folders[name], root=root)
    return VocSet(images, folders[CLASS_MASKS], root=root) if CLASS_MASKS in folders else None


def _from_part(folder: Path) -> VocSet | None:
    name = name_of(folder)
    if name.lower() not in ("jpegimages", *XML_FOLDERS, CLASS_MASKS) and subfolders(folder):
        return None  # class folders, whose images may have boxes too
    if name_of(parent(folder)).lower() in IMAGE_FOLDERS and split_named(name):
        return _from_root(parent(parent(folder)), name)
    if name.lower() not in (*IMAGE_FOLDERS, *XML_FOLDERS, CLASS_MASKS):
        return None
    voc = _from_root(parent(folder))
    if voc and name.lower() == CLASS_MASKS:
        return replace(voc, labels=parent(folder) / name)
    return voc if voc and name in (voc.images.name, voc.labels.name) else None


def _from_listing(listing: Path) -> VocSet | None:
    above = (listing.parent, parent(listing.parent))
    sets = next((folder for folder in above if name_of(folder).lower() == "imagesets"), None)
    voc = _from_root(parent(sets)) if sets else None
    if voc and name_of(listing.parent).lower() == "segmentation":
        voc = replace(voc, labels=voc.masks or voc.labels)
    return voc and replace(voc, listing=listing)


def _describes_any(files: Iterable[Path]) -> bool:
    """Cameras and map programs leave XML about too. The NULs are UTF-16's."""
    for file in (file for file in files if has_suffix(file, ".xml") and os.access(file, os.R_OK)):
        with file.open("rb") as opened:
            if ROOT_TAG.search(opened.read(4096).replace(b"\0", b"")):
                return True
    return False


def _pair(voc: VocSet, note: Note) -> dict[Path, Path]:
    """By name. A `filename` is seldom put right after a renaming, so it is the last resort."""
    images, files = find_images(voc.images), voc.label_files()
    paired, seen = {}, dict[str, Path]()
    for image in images:
        if (name := bare_name(key(image, voc.images))) in files:
            if seen.setdefault(name, image) != image:
                raise DataError(f"{files[name]} may label {seen[name]} or {image}; remove one")
            paired[image] = files[name]
    bare, strays = {image.name: image for image in images if image not in paired}, []
    for file in (file for name, file in files.items() if name not in seen):
        named = named_image(file) if bare else ""
        if named in bare:
            paired[bare.pop(named)] = file
        else:
            strays.append(file)
    note_left_out(strays, "the labels of no image", note)
    return paired
