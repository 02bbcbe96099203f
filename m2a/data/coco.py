"""Boxes in COCO's JSON, as COCO, Roboflow, CVAT and Label Studio write it."""

from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Annotated, Any
from unicodedata import normalize

from pydantic import Field

from m2a.data.boxes import Boxes
from m2a.data.coco_shapes import Annotation, Entry
from m2a.data.files import Note, first_of, locate
from m2a.data.json_files import blaming, read_object
from m2a.data.pixel_boxes import Drawing, PixelBox, as_shares, stated_size
from m2a.data.tables import INVISIBLE
from m2a.errors import DataError

ADVICE = "export it again as COCO JSON with boxes"
CVAT_LICENCES = [{"name": "", "id": 0, "url": ""}]  # which it writes whatever the data


class _Image(Entry):
    id: str
    file_name: str
    width: Annotated[float, Field(ge=0)] | None = None
    height: Annotated[float, Field(ge=0)] | None = None


class _Category(Entry):
    id: str
    name: Annotated[str, Field(min_length=1)]
    supercategory: str | None = None


class _File(Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Annotation]
    licenses: Any = None


def read_coco(file: Path, note: Note) -> list[tuple[Path, Boxes]]:
    """Every image that the file lists, in its order."""
    content = _parse(file)
    names = _class_names(content)
    classes = tuple(dict.fromkeys(names.values()))
    by_image, folders = _by_image(file, content), _image_folders(file)
    # COCO keeps masks for crowds. CVAT sets `iscrowd` on any mask, and a set is never all crowds.
    has_no_crowds = content.licenses == CVAT_LICENCES or all(a.iscrowd for a in content.annotations)
    drawings, single = [], []
    for image in content.images:
        size = stated_size(image.width, image.height)
        drawings.append(Drawing(_find_image(file, image, folders), file, size))
        for where, annotation in by_image[image.id]:
            with blaming(Path(where), ADVICE):
                corners = annotation.corners(where, size)
            crowd = _is_crowd(annotation, has_no_crowds)
            if annotation.iscrowd and not crowd:
                single.append(where)
            drawings[-1].boxes.append(
                PixelBox(where, names[annotation.category_id], corners, crowd)
            )
    if single:
        note(f"taken as one object, since CVAT sets iscrowd on every mask: {first_of(single)}")
    return as_shares(drawings, classes, note, may_stretch=True)


def _is_crowd(annotation: Annotation, has_no_crowds: bool) -> bool:
    if (cvat := annotation.attributes) and (cvat.iscrowd or cvat.is_crowd):
        return True
    return bool(annotation.iscrowd) and not (annotation.is_mask and (cvat or has_no_crowds))


def coco_images(file: Path) -> list[Path]:
    folders = _image_folders(file)
    return [_find_image(file, image, folders) for image in _parse(file).images]


def _parse(file: Path) -> _File:
    try:
        with blaming(file, ADVICE):
            content = _File.model_validate(read_object(file))
    except OSError as error:
        raise DataError(f"can't read {file}: {error.strerror}") from error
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
        category.id: normalize("NFC", INVISIBLE.sub("", category.name).strip())
        for category in content.categories
        if category.id in used or category.supercategory != "none" or category.name not in parents
    }


def _by_image(file: Path, content: _File) -> dict[str, list[tuple[str, Annotation]]]:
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
