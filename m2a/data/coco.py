"""Boxes in COCO's JSON, as COCO, Roboflow, CVAT and Label Studio write it."""

from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Annotated
from unicodedata import normalize

from pydantic import BaseModel, ConfigDict, Field

from m2a.data.boxes import Box, Boxes, Corners, Trimmer
from m2a.data.files import Note, locate
from m2a.data.json_files import blaming, read_object
from m2a.data.orientation import UPRIGHT, note_taken_as_upright, read_header, turn_upright
from m2a.errors import DataError
from m2a.images import QUARTER_TURNS


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class _Image(_Entry):
    id: str
    file_name: str
    width: Annotated[float, Field(ge=0)] | None = None
    height: Annotated[float, Field(ge=0)] | None = None


class _Category(_Entry):
    id: str
    name: Annotated[str, Field(min_length=1)]
    supercategory: str | None = None


class _Annotation(_Entry):
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float]  # left, top, width and height, in pixels
    iscrowd: bool | None = None


class _File(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read_coco(file: Path, note: Note) -> list[tuple[Path, Boxes]]:
    """Every image that the file lists, in its order."""
    content = _parse(file)
    names = _class_names(content)
    classes = tuple(dict.fromkeys(names.values()))
    by_image, folders = _by_image(file, content), _image_folders(file)
    labelled, unsure, trimmer = [], [], Trimmer()
    for image in content.images:
        path = _find_image(file, image, folders)
        size, orientation = read_header(path)
        turn = _turn_needed(file, image, size, orientation)
        if turn is None and by_image[image.id]:
            unsure.append(path)
        frame = (image.width, image.height) if image.width and image.height else size
        boxes = []
        # Without a size the image can't be read, and `readable` will say so.
        for where, annotation in by_image[image.id] if frame else ():
            corners = trimmer.trim(_shares(annotation, frame or (1, 1), where), where)
            if corners:
                upright = turn_upright(corners, turn or UPRIGHT)
                boxes.append(Box(names[annotation.category_id], upright, bool(annotation.iscrowd)))
        labelled.append((path, Boxes(tuple(boxes), classes)))
    trimmer.report(note)
    note_taken_as_upright(unsure, note)
    return labelled


def coco_images(file: Path) -> list[Path]:
    folders = _image_folders(file)
    return [_find_image(file, image, folders) for image in _parse(file).images]


def _parse(file: Path) -> _File:
    try:
        with blaming(file, "export it again as COCO JSON with boxes"):
            content = _File.model_validate(read_object(file))
    except OSError as error:
        raise DataError(f"can't read {file}: {error.strerror}") from error
    for kind in ("images", "categories"):
        seen = set()
        for place, entry in enumerate(getattr(content, kind)):
            if entry.id in seen:
                raise DataError(f"{file}, {kind}.{place} repeats the id {entry.id}; renumber it")
            seen.add(entry.id)
    if content.annotations and max(max(each.bbox) for each in content.annotations) <= 1:
        raise DataError(f"{file} has no bbox value over 1; COCO's boxes are in pixels, not shares")
    return content


def _class_names(content: _File) -> dict[str, str]:
    """Roboflow lists the project itself as a category, which is the parent of the others."""
    used = {annotation.category_id for annotation in content.annotations}
    parents = {category.supercategory for category in content.categories}
    return {
        category.id: normalize("NFC", category.name.strip())
        for category in content.categories
        if category.id in used or category.supercategory != "none" or category.name not in parents
    }


def _by_image(file: Path, content: _File) -> dict[str, list[tuple[str, _Annotation]]]:
    """Each image's annotations, with their places in the file."""
    images = {image.id for image in content.images}
    categories = {category.id for category in content.categories}
    by_image = defaultdict(list)
    for place, annotation in enumerate(content.annotations):
        where = f"{file}, annotations.{place}"
        if annotation.image_id not in images:
            raise DataError(f"{where} has the image_id {annotation.image_id}, which no image has")
        if annotation.category_id not in categories:
            raise DataError(
                f"{where} has the category_id {annotation.category_id}, which no category has"
            )
        by_image[annotation.image_id].append((where, annotation))
    return by_image


def _image_folders(file: Path) -> list[Path]:
    """The split's own folder comes first, since each split may have its frame_000001.jpg."""
    roots = [file.parent]
    if file.absolute().parent.name.lower() == "annotations":
        roots.append(file.parent.parent if file.parent.name else Path(".."))
    split = file.stem.removeprefix("instances_")
    places = (split, f"images/{split}", "images", "data", "")
    return [root / place for place in places for root in roots if (root / place).is_dir()]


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


def _turn_needed(
    file: Path, image: _Image, size: tuple[int, int] | None, orientation: int
) -> int | None:
    """The orientation that puts the boxes upright, or None if the sizes can't tell."""
    shapes = 0.0  # positive if both are wide or both are tall
    if size and image.width and image.height:
        shapes = (image.width - image.height) * (size[0] - size[1])
    if orientation in QUARTER_TURNS and shapes:
        return UPRIGHT if shapes > 0 else orientation
    if size and shapes < 0 and (image.height, image.width) == size:
        raise DataError(
            f"{file} gives {image.file_name!r} as {size[1]}×{size[0]}, but it is {size[0]}×"
            f"{size[1]}; it was turned or lost its EXIF after labelling, so export both again"
        )
    return UPRIGHT if orientation == UPRIGHT else None


def _shares(annotation: _Annotation, frame: tuple[float, float], where: str) -> Corners:
    (left, top, across, down), (width, height) = annotation.bbox, frame
    if across < 0 or down < 0 or left > width or top > height:
        raise DataError(
            f"{where} has the bbox {list(annotation.bbox)}, which isn't a left, top, width and "
            f"height in its {width:g}×{height:g} image"
        )
    return left / width, top / height, (left + across) / width, (top + down) / height
