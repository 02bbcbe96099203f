"""A bounded sample of a stream's last day: some frames at random, and some that are disputed.

Each frame draws a random key, and those with the lowest keys are kept. So every frame has the same
chance, whenever it came. Disputed frames with higher keys fill up to half of the room, and they too
are an even sample of their kind.
"""

from dataclasses import dataclass, replace
from operator import attrgetter
from statistics import median
from typing import Literal, Self

from m2a.review.questions import Reading

DAY = 86_400
SCREENED_FOR_EACH_KEPT = 50  # enough to find rare disputes, and to know how rare they are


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
    displaced: bool = False  # from the sample; it stays only for its label
    label: Reading | None = None
    guard_answers: tuple[Reading, Reading] | None = None  # the adapted one and its fallback's
    image_format: Literal["png", "jpeg"] = "png"
    bytes: int = 0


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

    @property
    def labelled(self) -> list[ReviewFrame]:
        return [frame for frame in self.frames if frame.label is not None]

    @property
    def screening_chance(self) -> float:
        """A frame with a higher key is passed over, which spares a pass of the frozen model."""
        keys = [f.key for f in self.frames if f.sample == "random" and not f.displaced]
        return min(1.0, SCREENED_FOR_EACH_KEPT * 2 * median(keys)) if keys else 1.0

    def find(self, id: str) -> ReviewFrame | None:
        return next((frame for frame in self.frames if frame.id == id), None)

    def offer(self, frame: ReviewFrame, chance: float, room: Room) -> Self:
        """Count a frame that was screened with that chance, and keep it if its key is low."""
        seen, sample = self.seen.after(frame.disputed, chance), self
        for old in self.frames:
            if not old.displaced and (old.time < frame.time - DAY or old.model != frame.model):
                sample = sample._displace(old)
        frames = (*sample.frames, replace(frame, chance=chance, seen=seen))
        return replace(sample, frames=frames, seen=seen).within(room)

    def within(self, room: Room) -> Self:
        """Labelled frames go only when they take over half of the bytes, and the oldest first."""
        wanted = (frame for frame in self.frames if frame.label is not None or not frame.displaced)
        sample = replace(self, frames=tuple(wanted))
        while True:
            sampled = [frame for frame in sample.frames if not frame.displaced]
            too_large = sum(frame.bytes for frame in sample.frames) > room.bytes
            if too_large and sum(frame.bytes for frame in sample.labelled) > room.bytes / 2:
                sample = sample.without(sample.labelled[0].id)
            elif sampled and (too_large or len(sampled) > room.frames):
                sample = sample._shrink(sampled, room.disputed_share)
            else:
                return sample

    def with_labels_of(self, stored: "Sample", base: "Sample") -> Self:
        """With the labels that another server has stored since this one held `base`."""
        before = {frame.id: frame.label for frame in base.frames}
        frames = {frame.id: frame for frame in self.frames}
        for theirs in stored.labelled:
            if theirs.label != before.get(theirs.id):
                ours = frames.get(theirs.id)
                if not ours:
                    frames[theirs.id] = replace(theirs, displaced=True)
                elif ours.label == before.get(ours.id):
                    frames[ours.id] = replace(ours, label=theirs.label)
        return replace(self, frames=tuple(sorted(frames.values(), key=attrgetter("time"))))

    def with_frame(self, frame: ReviewFrame) -> Self:
        """In place of the frame that has its id."""
        return replace(self, frames=tuple(frame if f.id == frame.id else f for f in self.frames))

    def without(self, id: str) -> Self:
        return replace(self, frames=tuple(frame for frame in self.frames if frame.id != id))

    def _shrink(self, sampled: list[ReviewFrame], disputed_share: float) -> Self:
        """The random frame with the highest key goes, unless it can stay as a disputed one."""
        by_key = attrgetter("key")
        disputed = [frame for frame in sampled if frame.sample == "disputed"]
        if len(disputed) > disputed_share * (len(sampled) - 1):
            return self._displace(max(disputed, key=by_key))
        last = max((frame for frame in sampled if frame.sample == "random"), key=by_key)
        if last.disputed:
            return self.with_frame(replace(last, sample="disputed"))
        return self._displace(last)

    def _displace(self, frame: ReviewFrame) -> Self:
        if frame.label is None:
            return self.without(frame.id)
        return self.with_frame(replace(frame, displaced=True))
