"""The box around a COCO annotation, which may be turned, or have only a polygon or a mask."""

import math
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, NonNegativeInt, PositiveInt, TypeAdapter

from m2a.data.box_scores import load_scorer
from m2a.data.boxes import Corners, around, turned
from m2a.data.pixel_boxes import Size
from m2a.errors import DataError


class Entry(BaseModel, allow_inf_nan=False, coerce_numbers_to_str=True):
    """A part of a COCO file."""


class _Attributes(Entry):
    """CVAT's, which it gives to every shape."""

    rotation: float | None = None  # in degrees, about the centre
    iscrowd: bool | None = None
    is_crowd: bool | None = None


class _Runs(Entry):
    size: tuple[PositiveInt, PositiveInt]  # height and width
    counts: list[NonNegativeInt] | str


_POLYGONS = TypeAdapter[Any](list[list[float]] | list[float], config=Entry.model_config)


def _only_a_dict(attributes: object) -> object:
    """Other tools keep other things under that name."""
    return attributes if isinstance(attributes, dict) else None


class Annotation(Entry):
    image_id: str
    category_id: str
    bbox: list[float] | None = None  # left, top, width and height, in pixels
    bbox_mode: Any = 1  # Detectron2's number for that
    segmentation: Any = None  # checked only when it is needed, since it is most of a file
    iscrowd: bool | None = None
    attributes: Annotated[_Attributes | None, BeforeValidator(_only_a_dict)] = None
    rotation: Any = None

    @property
    def is_mask(self) -> bool:
        return isinstance(self.segmentation, dict)

    def is_crowd(self, masks_are_objects: bool) -> bool:
        if (cvat := self.attributes) and (cvat.iscrowd or cvat.is_crowd):
            return True
        return bool(self.iscrowd) and not (self.is_mask and (cvat or masks_are_objects))

    def corners(self, where: str, frame: Size | None) -> Corners:
        degrees = (self.attributes and self.attributes.rotation) or 0
        is_turned = degrees or self.rotation or len(self.bbox or ()) == 5
        if self.segmentation and (is_turned or not any(self.bbox or ())):
            return self._around_mask(frame) if self.is_mask else self._around_polygons()
        if not self.bbox:
            raise DataError(f"{where} has neither a bbox nor a segmentation; export it with boxes")
        if self.rotation or len(self.bbox) == 5:
            raise DataError(
                f"{where} has a rotation, whose unit and pivot differ from tool to tool; export "
                "such boxes as polygons"
            )
        if len(self.bbox) != 4 or self.bbox_mode != 1 or min(self.bbox[2:]) < 0:
            raise DataError(
                f"{where} has the bbox {self.bbox[:8]}, which isn't a left, top, width and height"
            )
        left, top, across, down = self.bbox
        corners = left, top, left + across, top + down
        return turned(corners, math.radians(degrees)) if degrees else corners

    def _around_polygons(self) -> Corners:
        listed = _POLYGONS.validate_python(self.segmentation)
        polygons = listed if isinstance(listed[0], list) else [listed]
        if any(len(polygon) % 2 for polygon in polygons) or max(map(len, polygons)) < 6:
            raise ValueError("a polygon needs an x and a y for each of three corners or more")
        return around([value for polygon in polygons for value in polygon])

    def _around_mask(self, frame: Size | None) -> Corners:
        masks = load_scorer("reading COCO's masks").mask
        runs = _Runs.model_validate(self.segmentation)
        (height, width), coded = runs.size, runs.model_dump(mode="json")
        if isinstance(runs.counts, list):
            if sum(runs.counts) != height * width:
                raise ValueError("a mask's counts don't add up to its size")
            coded = masks.frPyObjects(coded, height, width)
        left, top, across, down = masks.toBbox(coded).tolist()
        x, y = (frame[0] / width, frame[1] / height) if frame else (1, 1)
        return x * left, y * top, x * (left + across), y * (top + down)
