"""What a stream answers for one frame, and the settings that say what is reported."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import mul
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from m2a.media.framing import Size
from m2a.media.polygons import Polygon

if TYPE_CHECKING:
    import supervision

UNTRACKED = -1  # as supervision has it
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
    track: int | None = None  # its number, if the stream tracks
    stayed_seconds: dict[str, float] | None = None  # in each zone that it is in
    detected_as: str | None = None  # the detector's class, if a classifier has named it


@dataclass(frozen=True)
class Crossing:
    id: str
    place: str  # a line or a zone
    direction: str  # in or out
    label: str
    track: int
    time: float  # of the frame that showed it
    stayed_seconds: float | None = None  # in a zone that it has left


@dataclass(frozen=True)
class Detections:
    boxes: list[Detection]  # the most confident first
    counts: dict[str, int]  # of the classes that were found
    uncertain: bool | None = field(default=None, kw_only=True)  # True if the frame shows nothing
    # Only a stream that tracks has these.
    zones: dict[str, dict[str, int]] | None = None  # what is in each, by class
    events: list[Crossing] | None = None
    next_frame_seconds: float | None = None  # how soon its tracks need one

    @property
    def reading(self) -> Reading:
        return self.counts

    def to_supervision(self) -> "supervision.Detections":
        """For its annotators and zones. Where others have a track, a box without one has -1."""
        import supervision  # no dependency of ours

        tracks = [UNTRACKED if each.track is None else each.track for each in self.boxes]
        is_tracked = self.events is not None or set(tracks) - {UNTRACKED}
        return supervision.Detections(
            xyxy=np.array([each.box for each in self.boxes], np.float32).reshape(-1, 4),
            confidence=np.array([each.confidence for each in self.boxes], np.float32),
            class_id=np.array([each.index for each in self.boxes], int),
            tracker_id=np.array(tracks, int) if is_tracked else None,
            data={"class_name": np.array([each.label for each in self.boxes], str)},
        )

    def scaled(self, size: Size, to: Size) -> Self:
        """For the same frame at another size."""
        if size == to:
            return self
        scales = [new / old for new, old in zip(to * 2, size * 2, strict=True)]
        edges: Any = (tuple(map(mul, each.box, scales)) for each in self.boxes)
        return replace(self, boxes=[replace(each, box=next(edges)) for each in self.boxes])
