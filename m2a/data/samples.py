"""Finding labelled frames: class folders, a CSV, or images with masks or boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import normalize

from m2a.data.boxes import Boxes
from m2a.data.coco import find_coco
from m2a.data.files import (
    Note,
    entries,
    find_files,
    find_images,
    folders_in,
    holds_images,
    is_image,
    note_left_out,
    note_once,
    subfolders,
)
from m2a.data.label_tables import Row, find_table, listed_in_table, read_labels
from m2a.data.layouts import (
    choose_split,
    described_folder,
    find_exported,
    images_and_masks,
    unread_labels,
)
from m2a.data.masks import Mask, read_carla_list
from m2a.data.mirrored import MirroredSet
from m2a.data.review_export import is_export, read_export
from m2a.data.split_names import SPLITS
from m2a.data.tags import Tags
from m2a.data.voc import IMAGE_FOLDERS, MASK_FOLDERS
from m2a.errors import DataError, ImageError
from m2a.media import FORMATS, read_image

NOT_READ = f"not named as one of {', '.join(FORMATS)}"

Truth = str | Tags | Mask | Boxes  # a string is a class's name


@dataclass(frozen=True)
class Sample:
    path: Path
    truth: Truth
    columns: dict[str, str] = field(default_factory=dict)  # of its row in a table
    classes: tuple[str, ...] = ()  # those that it was chosen from, if its data lists them


def find_samples(data: Path, note: Note = note_once) -> list[Sample]:
    """The samples of any supported layout, in the CSV's order or else by name.

    Of a data set's root, they are those of the split that is kept for testing. If every image has
    one tag, that is its class.
    """
    if not data.exists():
        raise DataError(f"{data} doesn't exist")
    data = choose_split(data, note=note)
    samples = [Sample(*labelled) for labelled in _read(data, note)]
    if not samples:
        unread = "" if find_table(data) else unread_labels(data)
        raise DataError(
            f"no labelled images in {data}{unread}; give a folder of class folders, a CSV of "
            "path,label, a folder with images/ and masks/, or boxes as COCO JSON, YOLO or Pascal "
            "VOC"
        )
    single = [
        replace(sample, truth=tags.names[0], classes=tags.classes)
        for sample in samples
        if isinstance(tags := sample.truth, Tags) and len(tags.names) == 1
    ]
    return single if len(single) == len(samples) else samples


def listed_images(data: Path) -> list[Path]:
    """The frames of a folder, or those that a CSV, a COCO file or a list names. Labels or not."""
    data = described_folder(data)
    if data.is_dir():
        return _images_but_masks(data)
    if exported := find_exported(data):
        return exported.image_files()
    return [path for path, _ in read_carla_list(data)] or listed_in_table(data)


def readable(
    samples: Sequence[Sample], note: Note = note_once, *, check_sizes: bool = False
) -> list[Sample]:
    """Those whose files can be read. The others are named, as is a class that goes with them."""
    kept = []
    for sample in samples:
        try:
            width, height = read_image(sample.path, least_side=32).info["size"]
            mask = sample.truth
            if isinstance(mask, Mask) and mask.read().shape != (height, width) and check_sizes:
                raise DataError(f"{mask.path} isn't the size of {sample.path}")
            kept.append(sample)
        except ImageError as error:
            note(f"skipped: {error}")
    if not kept:
        raise DataError("none of the images can be read")
    classes = {sample.truth for sample in samples if isinstance(sample.truth, str)}
    for name in sorted(classes - {sample.truth for sample in kept}):
        note(f"the class {name!r} is left out, as none of its images can be read")
    return kept


def _read(data: Path, note: Note) -> Sequence[tuple[Path, Truth] | Row]:
    if is_export(data) and not (find_table(data) or find_coco(data)):
        return read_export(data)
    if data.is_dir() and (folders := images_and_masks(data)):
        return _pair_masks(*folders, note)
    if exported := find_exported(data):
        return exported.read(note)
    if table := find_table(data):
        return read_carla_list(table) or read_labels(table, note)
    return _class_folders(data, note)


def _images_but_masks(data: Path) -> list[Path]:
    pairs = filter(None, map(images_and_masks, [data, *filter(Path.is_dir, data.iterdir())]))
    masks = [folder for _, folder in pairs]
    return [
        path
        for path in find_images(data)
        if not any(map(path.is_relative_to, masks))
        and not any(part.lower() in MASK_FOLDERS for part in path.relative_to(data).parts)
    ]


def _class_folders(data: Path, note: Note) -> list[tuple[Path, str]]:
    filled = [name for name, folder in folders_in(data).items() if holds_images(folder)]
    if len(filled) == 1 and filled[0] in IMAGE_FOLDERS:
        return []  # no class, but frames whose labels are in an unknown format
    labels, others = dict[Path, str](), []
    for folder in subfolders(data):
        if images_and_masks(folder):
            raise DataError(
                f"{folder} holds images and masks, so it isn't a class; give that folder"
            )
        if folder.name.lower() in SPLITS and subfolders(folder):
            note(f"{folder} is taken for one class. If it holds the classes, give that folder.")
        name, files = normalize("NFC", folder.name), find_files(folder)
        images = dict.fromkeys(filter(is_image, files), name)
        if not images:
            note(f"the class {name!r} is left out, as {folder} holds no images that are read")
        labels |= images
        others += [path for path in files if path not in images]
    note_left_out(others, NOT_READ, note)
    note_left_out((p for p in entries(data) if not p.is_dir()), "in no class's folder", note)
    return list(labels.items())


def _pair_masks(images: Path, masks: Path, note: Note) -> list[tuple[Path, Mask]]:
    files = find_files(images) + find_files(masks)
    note_left_out((path for path in files if not is_image(path)), NOT_READ, note)
    pairs = MirroredSet(images, masks).pairs(is_image, "mask", note)
    if lonely := [path for path, mask in pairs.items() if not mask]:
        raise DataError(f"{lonely[0]} has no mask of the same name in {masks}")
    return [(path, Mask(mask)) for path, mask in pairs.items() if mask]
