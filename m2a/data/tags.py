"""The classes of a frame that may show several, or none."""

from dataclasses import dataclass, field
from pathlib import Path

MULTI_LABEL = "multi-label"  # the task's name


@dataclass(frozen=True)
class Tags:
    names: tuple[str, ...]
    classes: tuple[str, ...] = field(repr=False)  # all of the data set's, in its order

    def describe(self, image: Path) -> str:
        """For a message that says why data doesn't suit a model of one class for each frame."""
        listed = f"the tags {', '.join(self.names)}" if self.names else "no tag"
        return f"this data is {MULTI_LABEL}, since {image} has {listed}"
