"""Streams' automatic saves.

A revision is created once and never overwritten, so of two servers that hold the same stream only
one can write the next.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from typing import Annotated

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from m2a.adapt import refused_methods
from m2a.errors import NewerSnapshotError, SettingsError, SnapshotError, UncalibratedError
from m2a.models.model import Model
from m2a.settings import Settings
from m2a.state import snapshot
from m2a.state.snapshot import Metadata
from m2a.state.stream import State, initial_state
from m2a.watch.stats import stream_stats
from service.errors import StoreError
from service.monitoring.logs import log
from service.schemas import Moment
from service.silence import UNKNOWN_PACE_SECONDS
from service.status import Summary, summarise
from service.storage.base import Item, Store
from service.storage.listing import DELETED, Listing, by_stream, model_of, save_key, stream_folder

KEPT = 3
HEADER_BYTES = 64 << 10  # a save's metadata takes about a fifth of this
UNIX_TIME: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, lt=1e11)])
HISTORY = TypeAdapter(list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat | None]])
NAMES: TypeAdapter[list[str] | None] = TypeAdapter(list[str] | None)
DECIMALS = 4
RESTARTED = "a new model restarts this stream from its source weights; its settings stay"


@dataclass(frozen=True)
class Notes:
    """What the server notes in a save's header, beside the stream's own state."""

    last_frame_at: float | None = None
    summary: Summary | None = None
    history: tuple[Moment, ...] = ()
    allowed_silence: float = UNKNOWN_PACE_SECONDS
    chosen: list[str] | None = None  # the settings that don't come from flags, if that is known

    def as_metadata(self) -> Metadata:
        rows = [tuple(x and round(x, DECIMALS) for x in astuple(each)) for each in self.history]
        return {
            "last_frame": str(self.last_frame_at or ""),
            "summary": self.summary.model_dump_json() if self.summary else "",
            "history": HISTORY.dump_json(rows).decode(),
            "allowed_silence": str(self.allowed_silence),
            "chosen": NAMES.dump_json(self.chosen).decode(),
        }


@dataclass(frozen=True)
class Loaded:
    revision: int
    state: State | None = None
    notes: Notes = Notes()
    is_deleted: bool = False  # by its user


@dataclass(frozen=True)
class Saves:
    store: Store
    model: Model
    report_damage: Callable[[str], None]
    with_frames: bool = True
    _reading_whole: threading.Lock = field(default_factory=threading.Lock)

    def of(self, name: str) -> Listing:
        return Listing(self.model.fingerprint, self.store.items(stream_folder(name)))

    def of_all(self) -> dict[str, Listing]:
        folders = by_stream(self.store.items("streams"))
        return {name: Listing(self.model.fingerprint, items) for name, items in folders.items()}

    def load(self, name: str) -> Loaded:
        """The newest state that opens. Of another model's, only the settings carry over."""
        listing = self.of(name)
        own = listing.own
        for item in listing.live:
            data = self.store.read(item.key)
            if data is None:  # its owner has just pruned it
                raise StoreError(f"{item.key} vanished while it was being loaded")
            try:
                state = snapshot.read_snapshot(self.model, data) if self._is_own(item) else None
                settings = state.settings if state else snapshot.read_settings(self.model, data)
            except (NewerSnapshotError, UncalibratedError) as error:  # the save is intact
                raise StoreError(f"{item.key}: {error}") from error
            except (SnapshotError, SettingsError) as error:
                self.report_damage(f"passed over {item.key}: {error}")
            else:
                state = state or self._restarted(name, item, settings)
                return Loaded(own.latest, state, self._notes(item, snapshot.read_metadata(data)))
        if own.latest == 1 and not (own.live or own.marks):
            self.report_damage(f"passed over {own.saves[1].key}: it is empty")
        return Loaded(own.latest, is_deleted=listing.is_deleted)

    def peek(self, listing: Listing) -> tuple[Settings | None, Notes]:
        """What the header of a stream's newest save says, without its state."""
        for item in listing.live:
            with suppress(SnapshotError):
                metadata = self._metadata(item.key)
                return snapshot.settings_in(metadata, self.model), self._notes(item, metadata)
        return None, Notes()

    def glance(self, listing: Listing) -> Notes:
        """An earlier release's save is read whole for its summary. Only `load` reports damage."""
        _, notes = self.peek(listing)
        if notes.summary:
            return notes
        for item in listing.own.live:
            with self._reading_whole, suppress(SnapshotError, SettingsError):
                state = snapshot.read_snapshot(self.model, self.store.read(item.key) or b"")
                stats = stream_stats(self.model, state)
                return replace(notes, summary=summarise(self.model, state, stats))
        return replace(notes, summary=Summary())

    def save(self, name: str, after: int, writer: str, state: State, notes: Notes) -> int | None:
        """Write the revision that follows `after`. None if another server has gone further."""
        listing, noted = self.of(name), notes.as_metadata() | {"writer": writer}
        data = snapshot.snapshot_file(self.model, state, frames=self.with_frames, **noted)
        revision = max(after, listing.own.latest)
        while revision == after or self._is_by(writer, name, revision):
            revision += 1
            if self.store.create(save_key(name, listing.model, revision), data):
                # A deletion's mark stays until enough saves have followed it.
                if len(kept := listing.own.live[: KEPT - 1]) == KEPT - 1:
                    self.store.remove(item for item in listing.own.files if item not in kept)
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

    def _is_by(self, writer: str, name: str, revision: int) -> bool:
        """A write that seemed to fail, as after a timeout, may have reached the store."""
        with suppress(SnapshotError):
            key = save_key(name, self.model.fingerprint, revision)
            return self._metadata(key).get("writer") == writer
        return False

    def _metadata(self, key: str) -> Metadata:
        return snapshot.read_metadata(self.store.read(key, HEADER_BYTES) or b"")

    def _is_own(self, item: Item) -> bool:
        """An earlier release may have given the served model another fingerprint."""
        return model_of(item) in self.model.fingerprints

    def _notes(self, item: Item, metadata: Metadata) -> Notes:
        """The first release noted nothing, so its save's own time stands in for a frame's."""
        at, allowed, chosen = None, float(UNKNOWN_PACE_SECONDS), None
        with suppress(ValidationError):
            allowed = UNIX_TIME.validate_python(metadata.get("allowed_silence"))
            chosen = NAMES.validate_json(metadata.get("chosen", ""))
        with suppress(ValidationError):
            at = UNIX_TIME.validate_python(metadata.get("last_frame", item.modified))
        with suppress(ValidationError):
            summary = Summary.model_validate_json(metadata.get("summary", ""))
            rows = HISTORY.validate_json(metadata.get("history", ""))
            if self._is_own(item):
                return Notes(at, summary, tuple(Moment(*row) for row in rows), allowed, chosen)
        return Notes(at, None, (), allowed, chosen)

    def _restarted(self, name: str, item: Item, settings: Settings) -> State:
        """With an earlier model's settings, as far as this one can take them."""
        models = {"was": model_of(item), "now": self.model.fingerprint}
        log.warning(RESTARTED, extra={"stream": name, **models})
        if (classes := settings.choices.get("classes")) and not settings.classes:
            log.warning(
                "a stream's classes aren't this model's, so all are reported",
                extra={"classes": classes},
            )
        if reason := refused_methods(self.model).get(settings.method):
            log.warning("a stream goes on with m2a", extra={"reason": reason})
            settings = settings.changed({"method": "m2a"}, self.model)
        return initial_state(self.model, settings)
