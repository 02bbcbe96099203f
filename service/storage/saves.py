"""Streams' automatic saves.

A revision is created once and never overwritten, so of two servers that hold the same stream only
one can write the next.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from m2a.errors import NewerSnapshotError, SettingsError, SnapshotError, UncalibratedError
from m2a.models.model import Model
from m2a.settings import Settings
from m2a.state.snapshot import (
    Metadata,
    read_metadata,
    read_settings,
    read_snapshot,
    settings_in,
    snapshot_file,
)
from m2a.state.stream import State
from service.errors import StoreError
from service.monitoring.logs import log
from service.storage.base import Item, Store
from service.storage.listing import DELETED, Listing, by_stream, model_of, save_key, stream_folder
from service.storage.notes import Notes

KEPT = 3
HEADER_BYTES = 64 << 10  # a save's metadata takes about a fifth of this
NO_NOTES = Notes()


@dataclass(frozen=True)
class Loaded:
    revision: int
    state: State | None = None
    settings: Settings | None = None  # all that carries over from another model's state
    last_frame_at: float | None = None
    notes: Notes = NO_NOTES
    other_model: str | None = None  # the fingerprint in the save, if it isn't the served model's
    is_damaged: bool = False  # the stream has saves, and none of them opens
    is_deleted: bool = False  # by its user


@dataclass(frozen=True)
class Saves:
    store: Store
    model: Model
    report_damage: Callable[[str], None]
    with_frames: bool = True

    def of(self, name: str) -> Listing:
        fingerprint = self.model.fingerprint
        listings = by_stream(self.store.items(stream_folder(name)), fingerprint)
        return listings.get(name, Listing(fingerprint))

    def of_all(self) -> dict[str, Listing]:
        return by_stream(self.store.items("streams"), self.model.fingerprint)

    def load(self, name: str) -> Loaded:
        """The newest state that opens."""
        listing = self.of(name)
        own = listing.own
        for item in listing.live:
            data = self.store.read(item.key)
            if data is None:  # its owner has just pruned it
                raise StoreError(f"{item.key} vanished while it was being loaded")
            try:
                state = read_snapshot(self.model, data) if self._is_own(item) else None
                settings = state.settings if state else read_settings(self.model, data)
                return self._loaded(listing, item, read_metadata(data), settings, state)
            except (NewerSnapshotError, UncalibratedError) as error:  # the save is intact
                raise StoreError(f"{item.key}: {error}") from error
            except (SnapshotError, SettingsError) as error:
                self.report_damage(f"passed over {item.key}: {error}")
        if own.latest == 1 and not (own.live or own.marks):
            self.report_damage(f"passed over {own.saves[1].key}: it is empty")
        return Loaded(own.latest, is_damaged=bool(listing.live), is_deleted=listing.is_deleted)

    def peek(self, listing: Listing) -> Loaded:
        """What the header of a stream's newest save says, without its state."""
        for item in listing.live:
            with suppress(SnapshotError):
                metadata = self._metadata(item.key)
                return self._loaded(listing, item, metadata, settings_in(metadata, self.model))
        return Loaded(listing.own.latest)

    def newest_state(self, listing: Listing) -> State | None:
        """Only to look at, so damage is left for `load` to report."""
        for item in listing.own.live:
            with suppress(SnapshotError, SettingsError):
                return read_snapshot(self.model, self.store.read(item.key) or b"")
        return None

    def save(
        self,
        name: str,
        after: int,
        writer: str,
        state: State,
        last_frame_at: float | None,
        notes: Notes = NO_NOTES,
    ) -> int | None:
        """Write the revision that follows `after`. None if another server has gone further."""
        listing = self.of(name)
        noted = notes.as_metadata() | {"writer": writer, "last_frame": str(last_frame_at or "")}
        data = snapshot_file(self.model, state, frames=self.with_frames, **noted)
        revision = max(after, listing.own.latest)
        while revision == after or self._is_by(writer, name, revision):
            revision += 1
            if self.store.create(save_key(name, listing.model, revision), data):
                # A deletion's mark stays until enough saves have followed it.
                if len(kept := listing.own.live[: KEPT - 1]) == KEPT - 1:
                    self.remove(item for item in listing.own.files if item not in kept)
                return revision
        return None

    def is_overtaken(self, name: str, after: int, writer: str) -> bool:
        latest = self.of(name).own.latest
        return latest > after and not self._is_by(writer, name, latest)

    def delete(self, name: str) -> bool:
        """Mark every model's saves as deleted. False if the files can't be removed as well."""
        listing = self.of(name)
        files = [item for each in listing.by_model.values() if each.live for item in each.files]
        try:
            self._mark_deleted(name, listing)
        except StoreError:  # a full disk may have no room even for a mark, until the saves are gone
            if not self.remove(files):
                raise
            with suppress(StoreError):
                self._mark_deleted(name, listing)
        return self.remove(files)

    def remove(self, files: Iterable[Item]) -> bool:
        """Some stores allow writes and deny deletes. Old files do no harm there."""
        try:
            for item in files:
                self.store.delete(item.key)
        except StoreError as error:
            log.warning("old saves can't be removed", extra={"problem": str(error)})
            return False
        return True

    def _mark_deleted(self, name: str, listing: Listing) -> None:
        for model, revisions in listing.by_model.items():
            revision, taken = revisions.latest, not revisions.live
            while not taken:
                revision += 1
                self.store.create(save_key(name, model, revision) + DELETED, b"")
                # Taking the revision itself keeps a former owner from writing it.
                taken = self.store.create(save_key(name, model, revision), b"")

    def _is_by(self, writer: str, name: str, revision: int) -> bool:
        """A write that seemed to fail, as after a timeout, may have reached the store."""
        with suppress(SnapshotError):
            key = save_key(name, self.model.fingerprint, revision)
            return self._metadata(key).get("writer") == writer
        return False

    def _metadata(self, key: str) -> Metadata:
        return read_metadata(self.store.read(key, HEADER_BYTES) or b"")

    def _is_own(self, item: Item) -> bool:
        """An earlier release may have given the served model another fingerprint."""
        return model_of(item) in self.model.fingerprints

    def _loaded(
        self,
        listing: Listing,
        item: Item,
        metadata: Metadata,
        settings: Settings,
        state: State | None = None,
    ) -> Loaded:
        found = Loaded(listing.own.latest, state, settings, _last_frame(item, metadata))
        if self._is_own(item):
            return replace(found, notes=Notes.read(metadata))
        return replace(found, other_model=metadata.get("fingerprint", "unknown"))


def _last_frame(item: Item, metadata: Metadata) -> float | None:
    """The first release didn't note it, so its save's own time stands in."""
    with suppress(ValueError):
        return float(metadata.get("last_frame", item.modified))
    return None
