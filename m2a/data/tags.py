"""The classes of a frame that may show several, or none."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from m2a.errors import DataError

MULTI_LABEL = "multi-label"  # the task's name


@dataclass(frozen=True)
class Tags:
    names: tuple[str, ...]
    classes: tuple[str, ...] = field(repr=False)  # all of the data set's, in its order


def refuse_tags(truths: Iterable[tuple[Path, object]], advice: str) -> None:
    """For a model of one class for each frame."""
    for image, tags in truths:
        if isinstance(tags, Tags) and len(tags.names) != 1:
            listed = f"the tags {', '.join(tags.names)}" if tags.names else "no tag"
            raise DataError(f"this data is {MULTI_LABEL}, since {image} has {listed}; {advice}")
