"""Frames for review in the store, which several servers may write at once.

A label is a file of its own, so no index decides whether it lasts. A file is removed only when its
user deletes it or its frame is out of the sample, and never on the word of a damaged index.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, ParamSpec, TypeVar

from m2a.review.sample import ReviewFrame, Sample, in_order
from service.errors import StoreError
from service.storage import review_records as records
from service.storage.base import Item, Store
from service.storage.listing import by_stream, stream_folder
from service.storage.review_files import ROOT, ReviewFiles, frame_key, index_key, stream_of

P = ParamSpec("P")
T = TypeVar("T")

NO_REVIEW = Sample()
ATTEMPTS = 3  # while another server is writing


class OvertakenError(StoreError):
    """Another server has pruned an index or a label since it was listed, or written the next."""


def _retried(attempt: Callable[P, T]) -> Callable[P, T]:
    def retrying(*arguments: P.args, **keywords: P.kwargs) -> T:
        for _ in range(ATTEMPTS - 1):
            with suppress(OvertakenError):
                return attempt(*arguments, **keywords)
        return attempt(*arguments, **keywords)

    return retrying


class Footage(NamedTuple):
    image: bytes
    answers: bytes  # as JSON

    @property
    def size(self) -> int:
        return len(self.image) + len(self.answers)


@dataclass(frozen=True)
class Found:
    sample: Sample
    files: ReviewFiles
    is_whole: bool  # with each label in the newest index and in a file; if not, a save mends that


@dataclass(frozen=True)
class Reviews:
    store: Store
    report_damage: Callable[[str], None]

    def of(self, name: str) -> ReviewFiles:
        return ReviewFiles(name, self.store.items(stream_folder(name, ROOT)))

    def of_all(self) -> dict[str, ReviewFiles]:
        folders = by_stream(self.store.items(ROOT))
        return {name: ReviewFiles(name, items) for name, items in folders.items()}

    def is_newest(self, name: str, revision: int) -> bool:
        """Whether no index has followed that one, which a byte of two files tells."""
        own, later = (self.store.read(index_key(name, n), 1) for n in (revision, revision + 1))
        return later is None and own is not None

    def is_unchanged(self, frame: ReviewFrame, revision: int) -> bool:
        """Whether that index is the newest, and the frame hasn't been deleted without one."""
        image, mark = (frame_key(frame.id, ending) for ending in (frame.image_format, "deleted"))
        is_there = self.store.read(image, 1) is not None and self.store.read(mark, 1) is None
        return is_there and self.is_newest(stream_of(frame.id), revision)

    @_retried
    def find(self, name: str, base: Sample = NO_REVIEW) -> Found:
        """`base` is what this server last knew the store to hold."""
        return self._found(self.of(name), base)

    def load(self, name: str) -> Sample:
        """Only to look at, so damage is left for `find` to report."""
        return replace(self, report_damage=lambda _: None).find(name).sample

    def read(self, frame: ReviewFrame) -> Footage:
        """A part whose file is missing is empty."""
        return Footage(*(self.store.read(key) or b"" for key in _footage_keys(frame)))

    def label(self, frame: ReviewFrame, footage: Footage) -> ReviewFrame:
        """Store its label as the next revision, with its footage."""
        self._ensure(frame, footage)
        frame = replace(frame, revision=frame.revision + 1)
        while not self._write_label(frame):
            frame = replace(frame, revision=frame.revision + 1)
        self._ensure(frame, footage)  # another server may just have evicted it
        return frame

    @_retried
    def save(
        self, name: str, sample: Sample, base: Sample, unsaved: Mapping[str, Footage]
    ) -> Found:
        """Removals come first, to make room. Then the index, so that it names every file."""
        files = self.of(name)
        stored = self._found(files, base).sample
        merged = sample.merged(stored, base)
        kept = {frame.id for frame in merged.frames}
        dropped = [f.id for f in stored.frames if f.id not in kept and f.label is None]
        self._evict(files, dropped + self._strays(files, {*kept, *(f.id for f in stored.frames)}))
        key = index_key(name, files.revision + 1)
        if not self.store.create(key, records.write_index(merged)):
            raise OvertakenError(f"another server is writing {key}")
        self.store.remove(self._outdated(files, merged))
        for frame in merged.frames:
            if footage := unsaved.get(frame.id):
                self._write(frame, footage)
            if frame.revision > files[frame.id].revision:
                self._write_label(frame)
        return Found(merged, self.of(name), is_whole=True)

    def delete(self, name: str, id: str | None = None) -> bool:
        """One frame, or all. False if the files can't be removed, and marks only hide them."""
        files = self.of(name)
        frames = {each: own for each, own in files.frames.items() if id in (None, each)}
        items = [item for own in frames.values() for item in own.items]
        if self.store.remove(items if id else dict.fromkeys([*items, *files.items])):
            return True
        for each, own in frames.items():
            if not own.mark:
                self.store.create(frame_key(each, "deleted"), b"")
        return False

    def tidy(self, name: str) -> None:
        """Remove what a slow server saved after the stream was deleted, unless it has labels."""
        files = self.of(name)
        sample = self._found(files, NO_REVIEW).sample
        if sample.labelled or any(own.labels and not own.mark for own in files.frames.values()):
            return
        self._evict(files, [frame.id for frame in sample.frames])
        evicted = {item for frame in sample.frames for item in files[frame.id].items}
        self.store.remove(item for item in files.items if item not in evicted)

    def _strays(self, files: ReviewFiles, known: set[str]) -> list[str]:
        """Footage that a full disk, a crash or two servers' saves left out of every index."""
        unknown = files.frames.keys() - known
        strays = [id for id in unknown if not (files[id].labels or files[id].mark)]
        if not (strays and files.indexes):
            return []
        indexes = [sample for _, sample in self._opening(files, last=True)]
        labelled = {frame.id for index in indexes for frame in index.labelled}
        return [id for id in strays if id not in labelled and len(indexes) == len(files.indexes)]

    def _evict(self, files: ReviewFiles, ids: Sequence[str]) -> None:
        """One that another server labels meanwhile is put back, by it or by this one."""
        if not ids:
            return
        parts = ((id, item) for id in ids for item in (files[id].image, files[id].answers) if item)
        copies = [(id, item.key, self.store.read(item.key)) for id, item in parts]
        self.store.remove(item for id in ids for item in files[id].items)
        after = self.of(files.name)
        for id, key, content in copies:
            if content and after[id].revision > files[id].revision:
                self.store.create(key, content)

    def _outdated(self, files: ReviewFiles, sample: Sample) -> Iterator[Item]:
        """The last index stays as a fallback, and so does a damaged one, which may be mended."""
        yield from (item for item, _ in self._opening(files, last=False))
        for frame in sample.frames:
            if frame.revision in (labels := files[frame.id].labels):
                yield from (item for n, item in labels.items() if n < frame.revision)
        yield from (item for own in files.frames.values() if own.mark for item in own.items)

    def _opening(self, files: ReviewFiles, *, last: bool) -> Iterator[tuple[Item, Sample]]:
        """The indexes that open, oldest first, with or without the last."""
        for _, item in sorted(files.indexes.items())[: None if last else -1]:
            with suppress(*records.DAMAGE):
                yield item, records.read_index(item.key, self.store.read(item.key) or b"")

    def _found(self, files: ReviewFiles, base: Sample) -> Found:
        """The newest index that opens, corrected by the files that are there."""
        revision, index = self._newest(files.indexes, records.read_index)
        is_indexed = index is not None and revision == files.revision
        index = index or NO_REVIEW
        frames = {frame.id: frame for frame in index.frames}
        for frame in base.frames:
            if frame.id not in frames or frame.revision > frames[frame.id].revision:
                frames[frame.id] = frame
        for id, own in files.frames.items():
            known = frames[id].revision if id in frames else 0
            later = {n: item for n, item in own.labels.items() if n > known and not own.mark}
            if labelled := self._newest(later, records.read_label)[1]:
                frames[id] = replace(labelled, id=id)
            elif id not in frames and (later or not is_indexed) and own.image and own.answers:
                with suppress(*records.DAMAGE):
                    answers = self.store.read(own.answers.key) or b""
                    frames[id] = records.recovered(id, own.image, answers)
        lost = {id for id, f in frames.items() if f.model == records.UNKNOWN and not f.revision}
        if lost:
            for _, mended in self._opening(files, last=False):  # as from a backup
                frames |= {frame.id: frame for frame in mended.labelled if frame.id in lost}
        present = in_order(filter(files.has, frames.values()))
        sample = replace(index, frames=present)
        if present == index.frames and (is_indexed or not present):
            return Found(sample, files, all(f.revision <= files[f.id].revision for f in present))
        seen = max([index.seen, *(f.seen for f in present)], key=lambda s: s.agreed + s.disputed)
        # A lost index may have noted a reset.
        since = index.weights_since if is_indexed else time.time()
        return Found(replace(sample, seen=seen, weights_since=since), files, is_whole=False)

    def _newest(
        self, revisions: Mapping[int, Item], read: Callable[[str, bytes], T]
    ) -> tuple[int, T | None]:
        for revision in sorted(revisions, reverse=True):
            key = revisions[revision].key
            if (data := self.store.read(key)) is None:
                raise OvertakenError(f"{key} vanished while it was being loaded")
            try:
                return revision, read(key, data)
            except records.DAMAGE as error:
                self.report_damage(f"passed over {key}: {error!r:.200}")
        return 0, None

    def _write_label(self, frame: ReviewFrame) -> bool:
        key = frame_key(frame.id, f"label.{frame.revision}")
        return self.store.create(key, records.write_label(frame))

    def _write(self, frame: ReviewFrame, footage: Footage) -> None:
        for key, content in zip(_footage_keys(frame), footage, strict=True):
            if content:
                self.store.create(key, content)

    def _ensure(self, frame: ReviewFrame, footage: Footage) -> None:
        if any(self.store.read(key, 1) is None for key in _footage_keys(frame)):
            self._write(frame, footage)


def _footage_keys(frame: ReviewFrame) -> tuple[str, str]:
    return frame_key(frame.id, frame.image_format), frame_key(frame.id, "json")
