"""A bounded sample of a stream's last day: some frames at random, and some that are disputed.

Each frame draws a random key, and those with the lowest keys are kept. So every frame has the same
chance, whenever it came. Disputed frames with higher keys fill up to half of the room, and they too
are an even sample of their kind. A labelled frame may leave the sample, but it is never removed.
"""

import time
from bisect import insort
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from statistics import median
from typing import Literal, Self

from m2a.results import Reading

DAY = 86_400
SCREENED_FOR_EACH_KEPT = 50  # enough to find rare disputes, and to know how rare they are
BY_KEY = attrgetter("key")

ImageFormat = Literal["png", "jpeg"]


@dataclass(frozen=True)
class Seen:
    """How many frames of each kind have passed. A screened one stands for those passed over."""

    agreed: float = 0.0
    disputed: float = 0.0
    variance: float = 0.0  # of `disputed`, from passing over some

    def after(self, disputed: bool, chance: float) -> "Seen":
        if not disputed:
            return Seen(self.agreed + 1 / chance, self.disputed, self.variance)
        variance = self.variance + (1 - chance) / chance**2
        return Seen(self.agreed, self.disputed + 1 / chance, variance)


@dataclass(frozen=True)
class ReviewFrame:
    id: str
    key: float
    time: float
    model: str  # its fingerprint
    served_by: str
    served: Reading
    frozen: Reading  # by the model as it was loaded, on the frame as it came
    disputed: bool
    chance: float = 1.0  # with which frames were screened at its time
    seen: Seen = Seen()  # up to and including this one
    sample: Literal["random", "disputed"] = "random"
    displaced: bool = False  # from the sample; it is there only because it `stays`
    label: Reading | None = None
    revision: int = 0  # of the label; taking it back makes one too
    held: bool = False  # for a new label, since its last was taken back or may have been lost
    classes: dict[str, int] = field(default_factory=dict)  # the index of each that it names
    guard_answers: tuple[Reading, Reading] | None = None  # the adapted one and its fallback's
    image_format: ImageFormat = "png"
    bytes: int = 0
    number: int = 0  # of the frames that the stream had answered before it
    picture: int = 0  # the key of its pixels
    track: int | None = None  # if it is a crop, which stands for its whole track
    untaught: Reading | None = None  # the answer without teaching, if labels had a say in `served`
    answer: Reading | None = None  # the taught stream's now, without this frame's own label
    labelled_at: float = 0.0
    teaches: bool = True  # its label
    asked: bool = False  # for being hard, so that it is no part of the accuracy's sample
    passed: bool = False  # by the sample's own order, which makes it a part after all

    @property
    def now(self) -> Reading:
        return next(each for each in (self.answer, self.untaught, self.served) if each is not None)

    @property
    def stays(self) -> bool:
        """Whatever frames come, and however little room there is."""
        return self.label is not None or self.held


@dataclass(frozen=True)
class Room:
    frames: int
    bytes: float = float("inf")
    disputed_share: float = 0.5


@dataclass(frozen=True)
class Sample:
    frames: tuple[ReviewFrame, ...] = ()  # oldest first
    seen: Seen = Seen()
    weights_since: float = 0.0  # the answers before then say nothing about today's weights
    cleared_at: float = 0.0  # when its user last deleted all of its frames
    forgotten_at: dict[str, float] = field(default_factory=dict)  # its labels, by each model

    @property
    def labelled(self) -> list[ReviewFrame]:
        return [frame for frame in self.frames if frame.label is not None]

    @cached_property
    def bytes(self) -> int:
        return sum(frame.bytes for frame in self.frames)

    @cached_property
    def staying_bytes(self) -> int:
        return sum(frame.bytes for frame in self.frames if frame.stays)

    @cached_property
    def screening_chance(self) -> float:
        """A frame with a higher key is passed over, which spares a pass of the frozen model."""
        keys = [f.key for f in self.frames if f.sample == "random" and not f.displaced]
        return min(1.0, SCREENED_FOR_EACH_KEPT * 2 * median(keys)) if keys else 1.0

    def find(self, id: str) -> ReviewFrame | None:
        return next((frame for frame in self.frames if frame.id == id), None)

    def offer(self, frame: ReviewFrame, chance: float, room: Room) -> Self:
        """Count a frame that was screened with that chance, and keep it if its key is low."""

        def aged(old: ReviewFrame) -> ReviewFrame:
            is_outdated = old.time < frame.time - DAY or old.model != frame.model
            return replace(old, displaced=True) if is_outdated and not old.displaced else old

        seen = self.seen.after(frame.disputed, chance)
        frames = in_order([*map(aged, self.frames), replace(frame, chance=chance, seen=seen)])
        return replace(self, frames=frames, seen=seen).within(room)

    def within(self, room: Room) -> Self:
        """As nearly as the frames that stay allow. A room for none keeps only labelled ones."""
        kept = {
            frame.id: frame
            for frame in self.frames
            if frame.label is not None or (room.frames and (frame.held or not frame.displaced))
        }
        sampled = sorted((frame for frame in kept.values() if not frame.displaced), key=BY_KEY)
        random = [frame for frame in sampled if frame.sample == "random"]
        disputed = [frame for frame in sampled if frame.sample == "disputed"]
        size = sum(frame.bytes for frame in kept.values())
        most_bytes = max(room.bytes, sum(frame.bytes for frame in kept.values() if frame.stays))
        while (count := len(random) + len(disputed)) > room.frames or size > most_bytes:
            # The random frame with the highest key goes, unless it can stay as a disputed one.
            last = (disputed if len(disputed) > room.disputed_share * (count - 1) else random).pop()
            if last.disputed and last.sample == "random":
                kept[last.id] = replace(last, sample="disputed")
                insort(disputed, kept[last.id], key=BY_KEY)
            elif last.stays:
                kept[last.id] = replace(last, displaced=True)
            else:
                size -= kept.pop(last.id).bytes
        frames = tuple(kept.values())
        return self if frames == self.frames else replace(self, frames=frames)

    def merged(self, stored: "Sample", base: "Sample") -> Self:
        """With what other servers have stored or removed since the store held `base`."""
        before = {frame.id: frame.revision for frame in base.frames}
        theirs, frames = {frame.id: frame for frame in stored.frames}, []
        for ours in self.frames:
            if found := theirs.pop(ours.id, None):
                if found.revision > ours.revision:
                    frames.append(replace(found, sample=ours.sample, displaced=ours.displaced))
                else:
                    frames.append(ours)
            elif ours.id not in before and ours.time >= stored.cleared_at:  # not stored yet
                frames.append(ours)
        new = (frame for frame in theirs.values() if frame.revision != before.get(frame.id))
        frames += [replace(frame, displaced=frame.stays) for frame in new]
        cleared_at = max(self.cleared_at, stored.cleared_at)
        forgotten_at = stored.forgotten_at | {
            model: at
            for model, at in self.forgotten_at.items()
            if at != base.forgotten_at.get(model)
        }
        return replace(
            self, frames=in_order(frames), cleared_at=cleared_at, forgotten_at=forgotten_at
        )

    def with_frame(self, frame: ReviewFrame) -> Self:
        """In place of any that has its id."""
        frames = {each.id: each for each in self.frames} | {frame.id: frame}
        return replace(self, frames=in_order(frames.values()))

    def cleared(self) -> Self:
        return replace(self, frames=(), cleared_at=time.time())

    def without(self, id: str) -> Self:
        return replace(self, frames=tuple(frame for frame in self.frames if frame.id != id))


def in_order(frames: Iterable[ReviewFrame]) -> tuple[ReviewFrame, ...]:
    return tuple(sorted(frames, key=attrgetter("time")))
