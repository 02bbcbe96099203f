"""What a data set's folder names say: where its masks are, and its splits."""

from collections.abc import Sequence
from pathlib import Path

from m2a.data.coco import CocoSet, find_coco
from m2a.data.files import (
    Note,
    entries,
    find_files,
    folders_in,
    has_suffix,
    holds_images,
    is_image,
    note_left_out,
    note_once,
    subfolders,
)
from m2a.data.label_tables import find_table
from m2a.data.review_export import is_export
from m2a.data.split_names import SPLITS
from m2a.data.voc import VocSet, find_voc
from m2a.data.yolo import YoloSet, find_yolo, yolo_splits
from m2a.data.yolo_classes import YAML
from m2a.errors import DataError

MASK_FOLDERS = ("masks", "labels", "annotations")
LABEL_SUFFIXES = (".json", ".jsonl", ".xml", ".txt", ".csv", ".tfrecord")


def find_exported(data: Path) -> CocoSet | YoloSet | VocSet | None:
    """A set in the layout of a labelling tool."""
    return find_coco(data) or find_yolo(data) or find_voc(data)


def described_folder(data: Path) -> Path:
    """A data.yaml stands for its folder. The paths in it are too often wrong to follow."""
    return data.parent if has_suffix(data, *YAML) else data


def images_and_masks(data: Path) -> tuple[Path, Path] | None:
    """The two folders of a segmentation set. `data` holds them, or is a split like images/val."""
    is_split = data.parent.name.lower() == "images" and data.name.lower() in SPLITS
    root, split = (data.parent.parent, data.name) if is_split else (data, "")
    folders = {name: folder / split for name, folder in folders_in(root).items()}
    if "images" not in folders:
        return None
    masks = (folders[name] for name in MASK_FOLDERS if name in folders)
    found = next(filter(holds_images, masks), folders.get("masks"))
    return (folders["images"], found) if found else None


def find_splits(data: Path, note: Note = note_once) -> dict[str, Path]:
    """The labelled `train`, `val` and `test` of a data set's root. Other data has none."""
    data = described_folder(data)
    if not data.is_dir() or is_export(data):  # whose folders are classes, whatever their names
        return {}
    pair = images_and_masks(data)
    if not pair:
        exported = find_exported(data)
        own = exported.splits() if isinstance(exported, CocoSet | VocSet) else {}
        if own := own or yolo_splits(data):  # which aren't whole data sets in folders of their own
            return own
    folders = subfolders(pair[0] if pair else data)
    named = [folder for folder in folders if folder.name.lower() in SPLITS]
    # A lone `train` or `valid` among other folders is a class.
    is_whole = named == folders and any(subfolders(f) or _has_label_files(f) for f in named)
    if len(named) < 2 and not is_whole:
        return {}
    splits: dict[str, Path] = {}
    for folder in filter(_is_labelled, named):
        splits.setdefault(SPLITS[folder.name.lower()], folder)
    if not splits:
        if pair or len(named) < len(folders) / 2 or _has_label_files(data):
            return {}
        raise DataError(
            f"{data} holds the splits {', '.join(folder.name for folder in named)}, but no labels "
            f"in them{unread_labels(named[0])}; put a folder for each class in each, or give "
            "a CSV of path,label, or boxes as COCO JSON, YOLO or Pascal VOC"
        )
    unused = [p for p in entries(named[0].parent) if p.is_dir() or is_image(p)]
    note_left_out((p for p in unused if p not in splits.values()), "not a labelled split", note)
    return splits


def choose_split(
    data: Path, order: Sequence[str] = ("test", "val", "train"), note: Note = note_once
) -> Path:
    """The first of these splits that a data set's root has. Other data is used whole."""
    data = described_folder(data)
    splits = find_splits(data, note)
    chosen = next((splits[name] for name in order if name in splits), data)
    if chosen != data:
        kind = "file" if chosen.is_file() else "folder"
        note(f"Using {chosen}. To use another split, give its {kind}.")
    return chosen


def unread_labels(folder: Path) -> str:
    """For a message: a file that may hold labels in a format that isn't read."""
    files = (p for p in find_files(folder) if p.suffix.lower() in LABEL_SUFFIXES)
    file = next((p for p in files if not p.name.lower().startswith(("readme", "licen"))), None)
    return f" (the format of {file} isn't one that is read)" if file else ""


def _is_labelled(split: Path) -> bool:
    if pair := images_and_masks(split):
        return holds_images(pair[1])
    classes = (folder for folder in subfolders(split) if folder.name.lower() != "images")
    return any(map(holds_images, classes)) or _has_label_files(split)


def _has_label_files(folder: Path) -> bool:
    return bool(find_exported(folder) or find_table(folder))
