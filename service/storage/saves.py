"""Streams' automatic saves, as `streams/<name>/<model>.<revision>`.

A revision is created once and never overwritten, so of two servers that hold the same stream only
one can write the next. An empty file marks a deleted stream.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from m2a.errors import NewerSnapshotError, SnapshotError
from m2a.models.model import Model
from m2a.settings import Settings
from m2a.snapshot import read_settings, read_snapshot
from m2a.state.stream import State
from service.errors import StoreError
from service.storage.base import Item, Store

KEPT = 3
KEY = re.compile(r"streams/(?P<name>[^/]+)/(?P<model>[0-9a-f]+)\.(?P<revision>\d+)")


@dataclass
class Listing:
    """One stream's files."""

    own: dict[int, Item] = field(default_factory=dict)  # this model's, by revision
    others: list[Item] = field(default_factory=list)

    @property
    def revision(self) -> int:
        return max(self.own, default=0)

    @property
    def files(self) -> list[Item]:
        return [*self.own.values(), *self.others]

    @property
    def modified(self) -> float:
        return max((item.modified for item in self.files), default=0)

    @property
    def exists(self) -> bool:
        newest = [self.own[self.revision]] if self.own else []
        return any(item.size for item in newest + self.others)


@dataclass(frozen=True)
class Loaded:
    revision: int
    state: State | None = None
    settings: Settings | None = None  # all that carries over from another model's state


@dataclass(frozen=True)
class Saves:
    store: Store
    model: Model
    report_damage: Callable[[str], None]

    def of(self, name: str) -> Listing:
        return self._listings(_folder(name)).get(name, Listing())

    def of_all(self) -> dict[str, Listing]:
        return self._listings("streams")

    def load(self, name: str) -> Loaded:
        """The newest state that opens."""
        listing = self.of(name)
        own = [listing.own[revision] for revision in sorted(listing.own, reverse=True)]
        others = sorted(listing.others, key=lambda item: (item.modified, item.key), reverse=True)
        for item in own + others:
            if not item.size:
                break
            data = self.store.read(item.key)
            if data is None:  # its owner has just pruned it
                raise StoreError(f"{item.key} vanished while it was being loaded")
            try:
                if item in own:
                    return Loaded(listing.revision, state=read_snapshot(self.model, data))
                return Loaded(listing.revision, settings=read_settings(data))
            except NewerSnapshotError as error:
                raise StoreError(f"{item.key}: {error}") from error
            except SnapshotError as error:
                self.report_damage(f"passed over {item.key}: {error}")
        return Loaded(listing.revision)

    def save(self, name: str, after: int, data: bytes) -> bool:
        """Write the revision that follows `after`. False if another server has gone further."""
        listing = self.of(name)
        if listing.revision > after or not self.store.create(self._key(name, after + 1), data):
            return False
        for revision in sorted(listing.own, reverse=True)[KEPT - 1 :]:
            self.store.delete(listing.own[revision].key)
        return True

    def delete(self, name: str) -> None:
        """Leave only the mark that keeps a former owner from bringing the stream back."""
        while (listing := self.of(name)).exists:
            if self.store.create(self._key(name, listing.revision + 1), b""):
                self.remove_files(listing)

    def remove_files(self, listing: Listing) -> None:
        for item in listing.files:
            self.store.delete(item.key)

    def _key(self, name: str, revision: int) -> str:
        return f"{_folder(name)}/{self.model.fingerprint}.{revision:012d}"

    def _listings(self, folder: str) -> dict[str, Listing]:
        listings: dict[str, Listing] = defaultdict(Listing)
        for item in self.store.items(folder):
            if key := KEY.fullmatch(item.key):
                listing = listings[re.sub("!(.)", lambda found: found[1].upper(), key["name"])]
                if key["model"] == self.model.fingerprint:
                    listing.own[int(key["revision"])] = item
                else:
                    listing.others.append(item)
        return dict(listings)


def _folder(name: str) -> str:
    """`Tank` becomes `!tank`, since some file systems would take it for `tank`."""
    return "streams/" + re.sub("[A-Z]", lambda found: "!" + found[0].lower(), name)
