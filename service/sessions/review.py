"""A stream's review in memory: its sample, and the footage that the store doesn't have."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from m2a.review.sample import ReviewFrame, Sample
from m2a.review.teaching import with_passed
from m2a.teaching.glimpses import Glimpses
from service.storage.review_records import RECORD_BYTES
from service.storage.reviews import NO_REVIEW, Footage, Found

FRAME_OBJECT_BYTES, GLIMPSE_BYTES = 1 << 10, 3 << 10


@dataclass(eq=False)
class Review:
    sample: Sample = NO_REVIEW
    saved: Sample = NO_REVIEW  # what the store is known to hold
    revision: int = 0  # of its index, when it was last read
    listing: int = 0  # a hash of its files then
    is_behind: bool = False  # another server has changed the stored one
    is_sampled: bool = False  # by this server, so that it has a claim to room
    footage: dict[str, Footage] = field(default_factory=dict)  # of its frames, until that is saved
    encoded_bytes: int = 0  # of the last frame that was kept
    logged_stop: str = ""  # why sampling has stopped
    on_screen: tuple[ReviewFrame, Footage] | None = None  # the one that was fetched last
    replaced: tuple[ReviewFrame, Footage] | None = None  # that one, if a newer has taken its place
    glimpses: dict[str, Glimpses] = field(default_factory=dict)  # by id; a restart makes them anew
    unreadable: set[str] = field(default_factory=set)  # the frames that can have none
    by_adapted: bool | None = None  # whether that model was answering when they were made
    stale: set[str] = field(default_factory=set)  # labels that were taught on earlier ones
    asked: Sequence[str] = ()  # the ids in the last list for teaching
    taught: tuple[object, ...] = ()  # what the stream's memory was when it last had all labels
    waiting: int = 0  # labels that it was told to forget

    @classmethod
    def stored(cls, found: Found) -> Self:
        return cls(found.sample, found.sample, found.files.revision, found.files.listing)

    @property
    def is_saved(self) -> bool:
        return self.sample is self.saved

    @property
    def frame_bytes(self) -> int:
        """What its next frame is likely to take."""
        frames = self.sample.frames
        return self.encoded_bytes or (frames[-1].bytes if frames else RECORD_BYTES)

    @property
    def memory_bytes(self) -> int:
        shown = (each[1] for each in (self.on_screen, self.replaced) if each)
        unsaved = sum(footage.size for footage in [*self.footage.values(), *shown])
        return (
            unsaved
            + FRAME_OBJECT_BYTES * len(self.sample.frames)
            + GLIMPSE_BYTES * len(self.glimpses)
        )

    def find(self, id: str) -> tuple[ReviewFrame, Footage | None] | None:
        """A frame that has left the sample while an operator looked at it can still be labelled."""
        if frame := self.sample.find(id):
            return frame, self.footage.get(id)
        return self.replaced if self.replaced and self.replaced[0].id == id else None

    def change(self, sample: Sample) -> None:
        kept = {frame.id for frame in sample.frames}
        self.footage = {id: footage for id, footage in self.footage.items() if id in kept}
        self.glimpses = {id: seen for id, seen in self.glimpses.items() if id in kept}
        self.sample = sample

    def resample(self, sample: Sample) -> None:
        """A change that no operator asked for."""
        shown = self.on_screen and self.sample.find(self.on_screen[0].id)
        if self.on_screen and shown and not sample.find(shown.id):
            self.replaced = replace(shown, displaced=True), self.on_screen[1]
        self.change(sample)

    def merge(self, found: Found) -> None:
        was_saved = self.is_saved
        self.change(self.sample.merged(found.sample, self.saved))
        self.saved = self.sample if was_saved else found.sample
        self.revision, self.listing, self.taught = found.files.revision, found.files.listing, ()

    def note_serving(self, by_adapted: bool) -> None:
        """The two models see a frame differently, so a fall-back has the kept ones seen again."""
        if self.by_adapted == (not by_adapted):
            self.note_new_sight()
        self.by_adapted = by_adapted

    def note_new_sight(self, *, has_own_labels: bool = False) -> None:
        """The stream's weights or repair have been replaced. A whole snapshot brings its labels."""
        self.glimpses, self.taught, self.by_adapted = {}, (), None
        self.stale = set() if has_own_labels else {frame.id for frame in self.sample.labelled}

    def note_saved(self, sample: Sample) -> None:
        self.saved = sample
        for frame in sample.frames:
            self.footage.pop(frame.id, None)

    def note_labelled(self, frame: ReviewFrame) -> None:
        """The store has the label, and the footage."""
        self.sample, self.saved = self.sample.with_frame(frame), self.saved.with_frame(frame)
        self.footage.pop(frame.id, None)
        self.taught = ()
        if frame.revision == 1:
            self.sample = with_passed(self.sample, frame)
        if self.replaced and self.replaced[0].id == frame.id:
            self.replaced = None

    def note_deleted(self, id: str | None) -> None:
        """One frame is gone from the store, or all are."""
        self.saved = self.saved.without(id) if id else self.saved.cleared()
        self.change(self.sample.without(id) if id else self.sample.cleared())
        self.on_screen = self.replaced = None
