"""Boxes in COCO's JSON, as COCO, Roboflow, CVAT and Label Studio write it."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from unicodedata import normalize

from pydantic import Field, NonNegativeFloat

from m2a.data.boxes import Box, Boxes
from m2a.data.coco_shapes import Annotation, Entry
from m2a.data.files import Note, files_in, folders_in, locate, name_of, note_some, parent
from m2a.data.json_files import blaming, read_object
from m2a.data.pixel_boxes import Drawing, as_shares, stated_size
from m2a.data.split_names import named_splits, split_in
from m2a.data.tables import INVISIBLE
from m2a.errors import DataError

ADVICE = "export it again as COCO JSON with boxes"
EXPORTED_JSON = re.compile(r"instances(_.*)?\.json|.*\.coco\.json", re.IGNORECASE)
CVAT_LICENCES = [{"name": "", "id": 0, "url": ""}]  # which it writes whatever the data
MODEL_LABELLED = "Model-labelled: these boxes are a detector's answers, and nobody has checked them"


class _Image(Entry):
    id: str
    file_name: str
    width: NonNegativeFloat | None = None
    height: NonNegativeFloat | None = None
    operator_counts: dict[str, int] | None = None  # in a review's export


class _Category(Entry):
    id: str
    name: str = Field(min_length=1)
    supercategory: str | None = None


class _File(Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Annotation]
    licenses: Any = None
    info: Any = None


@dataclass(frozen=True)
class CocoSet:
    given: Path
    files: list[Path]  # one for each split

    def splits(self) -> dict[str, Path]:
        return named_splits((split_in(file.stem), file) for file in self.files)

    def image_files(self) -> list[Path]:
        return [image for file in self.files for image in _find_images(file, _parse(file))]

    def read(self, note: Note) -> list[tuple[Path, Boxes]]:
        """The images that the file lists, in its order."""
        first, count = self.files[0], len(self.files)
        if count > 1:
            raise DataError(f"{self.given} holds {count} COCO files; give one, such as {first}")
        return _read(first, note)


def find_coco(data: Path) -> CocoSet | None:
    if data.is_file():
        return CocoSet(data, [data]) if data.suffix.lower() == ".json" else None
    folders = filter(None, [data, folders_in(data).get("annotations")])
    files = [file for folder in folders for file in files_in(folder, ".json")]
    # COCO's own keypoints have boxes too, but only of people.
    exported = [file for file in files if EXPORTED_JSON.fullmatch(file.name)]
    own = parent(data) / "annotations" / f"instances_{name_of(data)}.json"
    files = exported or list(filter(_looks_like_coco, files)) or ([own] if own.is_file() else [])
    return CocoSet(data, files) if files else None


def _looks_like_coco(file: Path) -> bool:
    """Without parsing it, so that one that was cut short is reported and not passed over."""
    content = file.read_bytes() if os.access(file, os.R_OK) else b""
    is_cut = content.count(b"{") > content.count(b"}")
    has_shapes = b'"bbox"' in content or b'"segmentation"' in content
    return b'"file_name"' in content and b'"images"' in content and (has_shapes or is_cut)


def _read(file: Path, note: Note) -> list[tuple[Path, Boxes]]:
    content = _parse(file)
    names, single = _class_names(content), []
    drawings = {
        image.id: Drawing(path, file, stated_size(image.width, image.height))
        for image, path in zip(content.images, _find_images(file, content), strict=True)
    }
    # COCO keeps masks for crowds. CVAT sets `iscrowd` on any mask, and a set is never all crowds.
    has_no_crowds = content.licenses == CVAT_LICENCES or all(a.iscrowd for a in content.annotations)
    for place, annotation in enumerate(content.annotations):
        where = f"{file}, annotations.{place}"
        if not (drawing := drawings.get(annotation.image_id)):
            raise DataError(f"{where} has the image_id {annotation.image_id}, which no image has")
        if (category := annotation.category_id) not in names:
            raise DataError(f"{where} has the category_id {category}, which no category has")
        with blaming(Path(where), ADVICE):
            corners = annotation.corners(where, drawing.size)
        crowd = annotation.is_crowd(has_no_crowds)
        if annotation.iscrowd and not crowd:
            single.append(where)
        drawing.boxes.append(Box(names[category], corners, crowd, where))
    note_some(single, "taken as one object, since CVAT sets iscrowd on every mask", note)
    classes = tuple(dict.fromkeys(names.values()))
    if isinstance(content.info, dict) and content.info.get("description") == MODEL_LABELLED:
        note(f"The boxes of {file} are model-labelled, so they hold that model's mistakes.")
    wrong = [image.id for image in content.images if _is_miscounted(image, drawings[image.id])]
    left_out = [drawings.pop(id).image for id in wrong]
    note_some(left_out, "left out, as its boxes don't match an operator's count", note)
    return as_shares(list(drawings.values()), classes, note, may_stretch=True)


def _is_miscounted(image: _Image, drawing: Drawing) -> bool:
    if image.operator_counts is None:
        return False
    counted = {_cleaned(name): count for name, count in image.operator_counts.items()}
    return Counter(counted) != Counter(box.label for box in drawing.boxes)


def _parse(file: Path) -> _File:
    with blaming(file, ADVICE):
        content = _File.model_validate(read_object(file))
    for kind in ("images", "categories"):
        seen = set()
        for place, entry in enumerate(getattr(content, kind)):
            if entry.id in seen:
                raise DataError(f"{file}, {kind}.{place} repeats the id {entry.id}; renumber it")
            seen.add(entry.id)
    return content


def _class_names(content: _File) -> dict[str, str]:
    """Roboflow lists the project itself as a category, which is the parent of the others."""
    used = {annotation.category_id for annotation in content.annotations}
    parents = {category.supercategory for category in content.categories}
    return {
        category.id: _cleaned(category.name)
        for category in content.categories
        if category.id in used or category.supercategory != "none" or category.name not in parents
    }


def _cleaned(name: str) -> str:
    return normalize("NFC", INVISIBLE.sub("", name).strip())


def _find_images(file: Path, content: _File) -> list[Path]:
    """The split's own folder comes first, since each split may have its frame_000001.jpg."""
    roots = [file.parent]
    if name_of(file.parent).lower() == "annotations":
        roots.append(parent(file.parent))
    split = file.stem.removeprefix("instances_")
    places = (split, f"images/{split}", "images", "data", "")
    folders = [root / place for place in places for root in roots if (root / place).is_dir()]
    return [_find_image(file, image, folders) for image in content.images]


def _find_image(file: Path, image: _Image, folders: list[Path]) -> Path:
    # Label Studio may give the path that the image had on its server.
    names = (image.file_name, PurePosixPath(image.file_name.replace("\\", "/")).name)
    for path in (locate(folder, name) for name in names for folder in folders):
        if path.is_file():
            return path
    raise DataError(
        f"{file} lists the image {image.file_name!r}, which isn't in "
        f"{' or '.join(map(str, folders))}; export the images with the labels"
    )
