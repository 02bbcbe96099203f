"""The classes of a frame that may show several, or none."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

MULTI_LABEL = "multi-label"  # the task's name


@dataclass(frozen=True)
class Tags:
    names: tuple[str, ...]
    classes: tuple[str, ...] = field(repr=False)  # all of the data set's, in its order


def why_multi_label(tagged: Sequence[tuple[Path, Tags]]) -> str:
    """For a message that says why data doesn't suit a model of one class for each frame."""
    image, tags = next((each for each in tagged if len(each[1].names) != 1), tagged[0])
    listed = f"the tags {', '.join(tags.names)}" if tags.names else "no tag"
    return f"this data is {MULTI_LABEL}, since {image} has {listed}"
