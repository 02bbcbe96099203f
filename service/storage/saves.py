"""Streams' automatic saves.

A revision is created once and never overwritten, so of two servers that hold the same stream only
one can write the next.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from m2a.errors import NewerSnapshotError, SettingsError, SnapshotError, UncalibratedError
from m2a.models.model import Model
from m2a.settings import Settings
from m2a.state import snapshot
from m2a.state.snapshot import Metadata
from m2a.state.stream import State
from m2a.watch.stats import stream_stats
from service.errors import StoreError
from service.models.carrying import resumed
from service.schemas import Choice
from service.status import Summary, summarise
from service.storage.base import Item, Store
from service.storage.listing import DELETED, Listing, by_stream, model_of, save_key, stream_folder
from service.storage.notes import Notes

KEPT = 3
UNKNOWN = -1  # the revision of a stream that moved to a model while the store was failing
HEADER_BYTES = 64 << 10  # a save's metadata takes about a fifth of this

ModelFor = Callable[[Choice], Model]


@dataclass(frozen=True)
class Loaded:
    revision: int
    state: State | None = None
    notes: Notes = field(default_factory=Notes)
    is_deleted: bool = False  # by its user


@dataclass(frozen=True)
class Saves:
    store: Store
    report_damage: Callable[[str], None]
    with_frames: bool = True
    _reading_whole: threading.Lock = field(default_factory=threading.Lock)

    def of(self, name: str) -> Listing:
        return Listing(self.store.items(stream_folder(name)))

    def of_all(self) -> dict[str, Listing]:
        folders = by_stream(self.store.items("streams"))
        return {name: Listing(items) for name, items in folders.items()}

    def load(self, name: str, model_for: ModelFor) -> Loaded:
        """The newest state that opens. Of another model's, only the settings carry over."""
        listing = self.of(name)
        for item in self._newest_first(listing):
            with self._passing_over_damage(item):
                data = self._read(item)
                metadata = snapshot.read_metadata(data)
                model = model_for((notes := Notes.of(metadata, item.modified)).choice)
                if _fits(item, model):
                    state = snapshot.read_snapshot(model, data)
                else:
                    state = resumed(name, model, data, self._own_state(listing, model))
                    notes = notes.for_another_model()
                return Loaded(listing.of(model.fingerprint).latest, state, notes)
        own = listing.of(model_for({}).fingerprint)
        if own.latest == 1 and not (own.live or own.marks):
            self.report_damage(f"passed over {own.saves[1].key}: it is empty")
        return Loaded(own.latest, is_deleted=listing.is_deleted)

    def load_for(self, name: str, model: Model) -> Loaded:
        """What the stream had when it last ran on that model, if it ever did."""
        listing = self.of(name)
        return Loaded(listing.of(model.fingerprint).latest, self._own_state(listing, model))

    def peek(self, listing: Listing, model_for: ModelFor) -> tuple[Settings | None, Notes]:
        """What the header of a stream's newest save says, without its state."""
        for item in self._newest_first(listing):
            with suppress(SnapshotError):
                metadata = self._metadata(item.key)
                model = model_for((notes := Notes.of(metadata, item.modified)).choice)
                notes = notes if _fits(item, model) else notes.for_another_model()
                return snapshot.settings_in(metadata, model), notes
        return None, Notes()

    def glance(self, listing: Listing, model_for: ModelFor) -> Notes:
        """An earlier release's save is read whole for its summary. Only `load` reports damage."""
        _, notes = self.peek(listing, model_for)
        if notes.summary:
            return notes
        model = model_for(notes.choice)
        for item in listing.of(model.fingerprint).live:
            with self._reading_whole, suppress(SnapshotError, SettingsError):
                state = snapshot.read_snapshot(model, self.store.read(item.key) or b"")
                return replace(notes, summary=summarise(model, state, stream_stats(model, state)))
        return replace(notes, summary=Summary())

    def save(
        self, name: str, model: Model, after: int, writer: str, state: State, notes: Notes
    ) -> int | None:
        """Write the revision that follows `after`. None if another server has gone further."""
        own = self.of(name).of(model.fingerprint)
        noted = notes.as_metadata() | {"writer": writer, "saved_ns": str(time.time_ns())}
        data = snapshot.snapshot_file(model, state, frames=self.with_frames, **noted)
        after = own.latest if after == UNKNOWN else after
        revision = max(after, own.latest)
        while revision == after or self._is_by(writer, save_key(name, model.fingerprint, revision)):
            revision += 1
            if self.store.create(save_key(name, model.fingerprint, revision), data):
                # A deletion's mark stays until enough saves have followed it.
                if len(kept := own.live[: KEPT - 1]) == KEPT - 1:
                    self.store.remove(item for item in own.files if item not in kept)
                return revision
        return None

    def is_overtaken(self, name: str, model: Model, after: int, writer: str) -> bool:
        latest = self.of(name).of(model.fingerprint).latest
        key = save_key(name, model.fingerprint, latest)
        return UNKNOWN < after < latest and not self._is_by(writer, key)

    def delete(self, name: str) -> bool:
        """Mark every model's saves as deleted. False if the files can't be removed as well."""
        listing = self.of(name)
        files = [item for each in listing.by_model.values() if each.live for item in each.files]
        try:
            self._mark_deleted(name, listing)
        except StoreError:  # a full disk may have no room even for a mark, until the saves are gone
            if not self.store.remove(files):
                raise
            with suppress(StoreError):
                self._mark_deleted(name, listing)
        return self.store.remove(files)

    def _mark_deleted(self, name: str, listing: Listing) -> None:
        for model, revisions in listing.by_model.items():
            revision, taken = revisions.latest, not revisions.live
            while not taken:
                revision += 1
                self.store.create(save_key(name, model, revision) + DELETED, b"")
                # Taking the revision itself keeps a former owner from writing it.
                taken = self.store.create(save_key(name, model, revision), b"")

    def _is_by(self, writer: str, key: str) -> bool:
        """A write that seemed to fail, as after a timeout, may have reached the store."""
        with suppress(SnapshotError):
            return self._metadata(key).get("writer") == writer
        return False

    def _newest_first(self, listing: Listing) -> list[Item]:
        """Model by model. A save notes its time, since copying a folder changes its files' own."""

        def saved(saves: list[Item]) -> float:
            for item in saves:
                with suppress(SnapshotError, ValueError):
                    return float(self._metadata(item.key).get("saved_ns", 1e9 * item.modified))
            return -math.inf

        by_model = [each.live for each in listing.by_model.values() if each.live]
        if len(by_model) > 1:
            by_model.sort(key=saved, reverse=True)
        return [item for saves in by_model for item in saves]

    def _own_state(self, listing: Listing, model: Model) -> State | None:
        for item in (item for each in model.fingerprints for item in listing.of(each).live):
            with self._passing_over_damage(item):
                return snapshot.read_snapshot(model, self._read(item))
        return None

    @contextmanager
    def _passing_over_damage(self, item: Item) -> Iterator[None]:
        try:
            yield
        except (NewerSnapshotError, UncalibratedError) as error:  # the save is intact
            raise StoreError(f"{item.key}: {error}") from error
        except (SnapshotError, SettingsError) as error:
            self.report_damage(f"passed over {item.key}: {error}")

    def _read(self, item: Item) -> bytes:
        if (data := self.store.read(item.key)) is None:  # its owner has just pruned it
            raise StoreError(f"{item.key} vanished while it was being loaded")
        return data

    def _metadata(self, key: str) -> Metadata:
        return snapshot.read_metadata(self.store.read(key, HEADER_BYTES) or b"")


def _fits(save: Item, model: Model) -> bool:
    """An earlier release may have given the model another fingerprint."""
    return model_of(save) in model.fingerprints
