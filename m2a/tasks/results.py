"""What a stream answers for one frame, and the settings that say what is reported."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from PIL import Image

from m2a.media.polygons import Polygon

Reading = str | list[str] | dict[str, int]  # an answer or a label: a name, tags, or counts by class


@dataclass(frozen=True)
class Reporting:
    threshold: float | None = None
    classes: Collection[str] | None = None
    class_thresholds: Mapping[str, float] = field(default_factory=dict)
    ignore: Sequence[Polygon] = ()
    suppresses: bool = False


@dataclass(frozen=True)
class Guess:
    label: str
    index: int
    confidence: float


@dataclass(frozen=True)
class Prediction(Guess):
    """A frame's class. For a segmenter, the class that covers the most of it."""

    top: list[Guess]
    uncertain: bool | None = field(default=None, kw_only=True)  # None if nothing tells

    @property
    def reading(self) -> Reading:
        return self.label


@dataclass(frozen=True)
class Tagging(Prediction):
    tags: list[str]  # the classes that reach the threshold, the most confident first

    @property
    def reading(self) -> Reading:
        return self.tags


@dataclass(frozen=True)
class Segmentation(Prediction):
    mask: Image.Image  # class indices, at the frame's own size
    shares: dict[str, float]


@dataclass(frozen=True)
class Detection(Guess):
    box: tuple[float, float, float, float]  # left, top, right, bottom, in the frame's pixels


@dataclass(frozen=True)
class Detections:
    boxes: list[Detection]  # the most confident first
    counts: dict[str, int]  # of the classes that were found
    uncertain: bool | None = field(default=None, kw_only=True)  # True if the frame shows nothing

    @property
    def reading(self) -> Reading:
        return self.counts
