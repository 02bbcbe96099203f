"""Finding labelled frames: class folders, a CSV, or images with masks or boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from m2a.data.box_layouts import described_folder, find_coco, find_yolo
from m2a.data.boxes import Boxes
from m2a.data.coco import coco_images, read_coco
from m2a.data.files import (
    Note,
    bare_name,
    entries,
    find_files,
    first_of,
    is_image,
    key,
    note_left_out,
    note_once,
    subfolders,
)
from m2a.data.files import find_images as find_images
from m2a.data.label_tables import find_table, listed_in_table, read_labels
from m2a.data.layouts import check_class_folder, choose_split, images_and_masks, unread_labels
from m2a.data.review_export import is_export, read_export
from m2a.data.tables import read_list
from m2a.data.tags import Tags
from m2a.data.voc import read_voc
from m2a.data.voc_layout import IMAGE_FOLDERS, MASK_FOLDERS, VocSet, find_voc
from m2a.data.yolo import read_yolo
from m2a.errors import DataError, ImageError
from m2a.media import FORMATS, read_image

NOT_READ = f"not named as one of {', '.join(FORMATS)}"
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
                if file.format == "JPEG":
                    raise DataError(
                        f"{self.path} is a JPEG, which blurs class indices into soft edges; save "
                        "masks as PNG, from where they were drawn"
                    )
                values = np.asarray(ImageOps.exif_transpose(file))
        except (OSError, SyntaxError, ValueError) as error:
            raise ImageError(f"{self.path} can't be read: {error}") from error
        if values.ndim == 3:
            coloured = values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any()
            if coloured and not self.carla:
                raise DataError(
                    f"{self.path} is coloured; save it as class indices 0, 1, 2, …, in a grey or "
                    "palette PNG"
                )
            values = values[..., 0]
        if values.max() > VOID:
            raise DataError(f"{self.path} holds values over {VOID}; a mask holds class indices")
        if values.min() < -1 or (values.dtype.kind == "f" and (values % 1).any()):
            raise DataError(f"{self.path} holds negatives or fractions; a mask holds class indices")
        values = values.astype(np.int16).astype(np.uint8)  # which makes -1 void
        if self.carla:
            table = np.full(256, VOID, np.uint8)
            table[list(CARLA_CLASSES.values())] = range(len(CARLA_CLASSES))
            values = table[values]
        return values


@dataclass(frozen=True)
class Sample:
    path: Path
    truth: str | Tags | Mask | Boxes  # a string is a class's name
    columns: dict[str, str] = field(default_factory=dict)
    classes: tuple[str, ...] = ()  # those that it was chosen from, if its data lists them


def find_samples(data: Path, note: Note = note_once) -> list[Sample]:
    """The samples of any supported layout, in the CSV's order or else by name.

    Of a data set's root, they are those of the split that is kept for testing.
    """
    if not data.exists():
        raise DataError(f"{data} doesn't exist")
    data = choose_split(data, note=note)
    if is_export(data) and not find_table(data):
        labelled = read_export(data)
        samples = [Sample(path, label, {"folder": str(path.parent)}) for path, label in labelled]
    elif data.is_dir() and (folders := images_and_masks(data)):
        samples = _from_masks(*folders, note)
    elif (boxed := _find_boxes(data, note)) is not None:
        samples = [Sample(path, boxes, {"folder": str(path.parent)}) for path, boxes in boxed]
    elif voc := find_voc(data):
        samples = _from_voc_masks(voc, note)
    elif data.is_file() and _is_carla_list(data):
        samples = _from_carla_list(data)
    elif table := find_table(data):
        samples = _from_table(table, note)
    else:
        samples = _from_class_folders(data, note)
    if not samples:
        unread = "" if find_table(data) else unread_labels(data)
        raise DataError(
            f"no labelled images in {data}{unread}; give a "
            "folder of class folders, a CSV of path,label, a folder with images/ and masks/, or "
            "boxes as COCO JSON, YOLO or Pascal VOC"
        )
    return samples


def listed_images(data: Path) -> list[Path]:
    """The frames of a folder, or those that a CSV, a COCO file or a list names. Labels or not."""
    data = described_folder(data)
    if data.is_dir():
        return _images_but_masks(data)
    if find_coco(data):
        return coco_images(data)
    if boxed := find_voc(data) or find_yolo(data):
        return boxed.image_files()
    if _is_carla_list(data):
        return [sample.path for sample in _from_carla_list(data)]
    return listed_in_table(data)


def readable(
    samples: Sequence[Sample], note: Note = note_once, *, check_sizes: bool = False
) -> list[Sample]:
    """Those whose files can be read. The others are named, as is a class that goes with them."""
    kept = []
    for sample in samples:
        try:
            width, height = read_image(sample.path, least_side=32).info["size"]
            if (
                isinstance(mask := sample.truth, Mask)
                and mask.read().shape != (height, width)
                and check_sizes
            ):
                raise DataError(f"{mask.path} isn't the size of {sample.path}")
            kept.append(sample)
        except ImageError as error:
            note(f"skipped: {error}")
    if not kept:
        raise DataError("none of the images can be read")
    for name in sorted(_classes(samples) - _classes(kept)):
        note(f"the class {name!r} is left out, as none of its images can be read")
    return kept


def _classes(samples: Sequence[Sample]) -> set[str]:
    return {sample.truth for sample in samples if isinstance(sample.truth, str)}


def _find_boxes(data: Path, note: Note) -> list[tuple[Path, Boxes]] | None:
    files = find_coco(data)
    if len(files) > 1:
        raise DataError(f"{data} holds {len(files)} COCO files; give one, such as {files[0]}")
    if files:
        return read_coco(files[0], note)
    if yolo := find_yolo(data):
        return read_yolo(yolo, note)
    voc = find_voc(data)
    return read_voc(voc, note) if voc and not voc.has_masks else None


def _images_but_masks(data: Path) -> list[Path]:
    pairs = filter(None, map(images_and_masks, [data, *filter(Path.is_dir, data.iterdir())]))
    masks = [folder for _, folder in pairs]
    return [
        path
        for path in find_images(data)
        if not any(map(path.is_relative_to, masks))
        and not any(part.lower() in MASK_FOLDERS for part in path.relative_to(data).parts)
    ]


def _from_class_folders(data: Path, note: Note) -> list[Sample]:
    samples, others, loose = [], [], []
    if _holds_only_frames(data):
        return []
    for entry in entries(data):
        if not entry.is_dir():
            loose.append(entry)
            continue
        check_class_folder(entry, note)
        name, files = normalize("NFC", entry.name), find_files(entry)
        images = [path for path in files if is_image(path)]
        samples += [Sample(path, name, {"folder": str(path.parent)}) for path in images]
        others += sorted(set(files) - set(images))
        if not images:
            note(f"the class {name!r} is left out, as {entry} holds no images that are read")
    note_left_out(others, NOT_READ, note)
    note_left_out(loose, "in no class's folder", note)
    return samples


def _holds_only_frames(data: Path) -> bool:
    """Whether the only class would be `images`, as when its labels are in an unknown format."""
    classes = (f.name.lower() for f in subfolders(data) if any(map(is_image, f.rglob("*"))))
    return next(classes, "") in IMAGE_FOLDERS and not next(classes, None)


def _from_table(table: Path, note: Note) -> list[Sample]:
    """If every image has one tag, that is its class."""
    rows = read_labels(table, note)
    samples = [Sample(path, truth, {"folder": str(path.parent)} | row) for path, truth, row in rows]
    single = [
        replace(sample, truth=tags.names[0], classes=tags.classes)
        for sample in samples
        if isinstance(tags := sample.truth, Tags) and len(tags.names) == 1
    ]
    return single if len(single) == len(samples) else samples


def _from_voc_masks(voc: VocSet, note: Note) -> list[Sample]:
    """Only some of Pascal's images have masks."""
    masks = voc.label_files()
    pairs = [(path, masks.get(bare_name(key(path, voc.images)))) for path in voc.image_files()]
    if bare := [path for path, mask in pairs if not mask]:
        note(f"left out, as without a mask: {first_of(bare)}")
    return [Sample(p, Mask(mask), {"folder": str(p.parent)}) for p, mask in pairs if mask]


def _from_masks(images: Path, masks: Path, note: Note) -> list[Sample]:
    files = find_files(images) + find_files(masks)
    note_left_out((path for path in files if not is_image(path)), NOT_READ, note)
    all_masks = find_images(masks)
    by_key = {key(path, masks): path for path in all_masks}
    pairs = {path: by_key.get(key(path, images)) for path in find_images(images)}
    if lonely := [path for path, mask in pairs.items() if not mask]:
        raise DataError(f"{lonely[0]} has no mask of the same name in {masks}")
    note_left_out(sorted(set(all_masks) - set(pairs.values())), "the mask of no image", note)
    return [Sample(p, Mask(mask), {"folder": str(p.parent)}) for p, mask in pairs.items() if mask]


def _is_carla_list(listing: Path) -> bool:
    return listing.suffix.lower() == ".txt" and "/camera/" in "".join(read_list(listing)[:1])


def _from_carla_list(listing: Path) -> list[Sample]:
    lines = read_list(listing)
    return carla_samples(listing.parent, lines)


def carla_samples(root: Path, frames: list[str]) -> list[Sample]:
    return [
        Sample(root / frame, Mask(root / frame.replace("camera", "segmentation"), carla=True))
        for frame in frames
    ]
