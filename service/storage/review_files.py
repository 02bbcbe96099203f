"""What the names of the files in `review/<name>/` say.

<frame>.png or .jpeg      the image
<frame>.json              both answers in full
<frame>.label.<revision>  the label, with all that is known of the frame
<frame>.deleted           marks a deleted frame whose files the store wouldn't remove
index.<revision>          the sample, with a second copy of each label
"""

import re
import secrets
from dataclasses import dataclass, field

from m2a.review.sample import ReviewFrame
from service.storage.base import Item
from service.storage.listing import stream_folder

ROOT = "review"
INDEX = re.compile(r"index\.(\d+)")
OF_FRAME = re.compile(r"([0-9a-f]+)\.(png|jpeg|json|deleted|label\.(\d+))")


@dataclass
class FrameFiles:
    image: Item | None = None
    answers: Item | None = None
    labels: dict[int, Item] = field(default_factory=dict)  # by revision
    mark: Item | None = None

    @property
    def revision(self) -> int:
        return max(self.labels, default=0)

    @property
    def items(self) -> list[Item]:
        """In the order to remove them, so that a removal that stops halfway revives nothing."""
        labels = (self.labels[revision] for revision in sorted(self.labels))
        return [item for item in (self.image, self.answers, *labels, self.mark) if item]


class ReviewFiles:
    """One stream's."""

    def __init__(self, name: str, items: list[Item]) -> None:
        self.name, self.items = name, items
        self.indexes: dict[int, Item] = {}  # by revision
        self.frames: dict[str, FrameFiles] = {}  # by id
        for item in items:
            file = item.key.split("/", 2)[2]
            if index := INDEX.fullmatch(file):
                self.indexes[int(index[1])] = item
            elif parts := OF_FRAME.fullmatch(file):
                frame = self.frames.setdefault(f"{name}-{parts[1]}", FrameFiles())
                if parts[3]:
                    frame.labels[int(parts[3])] = item
                elif parts[2] == "json":
                    frame.answers = item
                elif parts[2] == "deleted":
                    frame.mark = item
                else:
                    frame.image = item

    def __getitem__(self, id: str) -> FrameFiles:
        return self.frames.get(id) or FrameFiles()

    def has(self, frame: ReviewFrame) -> bool:
        """A label outlasts the loss of any one file. Its deletion removes them all."""
        own = self[frame.id]
        is_there = (own.image and own.answers) or own.labels or (frame.stays and own.items)
        return bool(is_there) and not own.mark

    @property
    def revision(self) -> int:
        """Of its newest index."""
        return max(self.indexes, default=0)

    @property
    def bytes(self) -> int:
        return sum(item.size for item in self.items)

    @property
    def modified(self) -> float:
        return max((item.modified for item in self.items), default=0)

    @property
    def listing(self) -> int:
        """It changes when any file does."""
        return hash(tuple(self.items))

    @property
    def signature(self) -> int:
        """It changes when a label does, or a labelled frame is deleted."""
        return hash(tuple(i for each in self.frames.values() if each.labels for i in each.items))


def new_id(name: str) -> str:
    """Random, so that a list in order of id is in no order that could bias its first labels."""
    return f"{name}-{secrets.token_hex(8)}"


def stream_of(id: str) -> str:
    return id.rpartition("-")[0]


def frame_key(id: str, ending: str) -> str:
    name, _, own_part = id.rpartition("-")
    return f"{stream_folder(name, ROOT)}/{own_part}.{ending}"


def index_key(name: str, revision: int) -> str:
    return f"{stream_folder(name, ROOT)}/index.{revision:012d}"
