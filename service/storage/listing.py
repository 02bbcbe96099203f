"""What the names of a stream's files say: `streams/<name>/<model>.<revision>`.

A name that ends in `.deleted` marks that revision and all before it as deleted. The mark is in the
name, so no damage to a file's contents can make one or undo one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from service.storage.base import Item

DELETED = ".deleted"
KEY = re.compile(
    r"streams/(?P<name>[^/]+)/(?P<model>[0-9a-f]+)\.(?P<revision>\d+)(?P<mark>\.deleted)?"
)


@dataclass
class Revisions:
    """One stream's files for one model, by revision."""

    saves: dict[int, Item] = field(default_factory=dict)
    marks: dict[int, Item] = field(default_factory=dict)

    @property
    def latest(self) -> int:
        return max([*self.saves, *self.marks], default=0)

    @property
    def live(self) -> list[Item]:
        """The saves since the last deletion, newest first."""
        deleted = max(self.marks, default=0)
        saves = [self.saves[n] for n in sorted(self.saves, reverse=True) if n > deleted]
        # The first release marked a deletion with an empty save, and removed all before it.
        return saves[:-1] if saves and not (saves[-1].size or deleted) else saves

    @property
    def files(self) -> list[Item]:
        """Oldest first, and marks last, so that a removal that stops halfway revives nothing."""
        return [files[n] for files in (self.saves, self.marks) for n in sorted(files)]


@dataclass
class Listing:
    """One stream's files."""

    model: str  # the fingerprint of the one that is served
    by_model: dict[str, Revisions] = field(default_factory=lambda: defaultdict(Revisions))

    @property
    def own(self) -> Revisions:
        return self.by_model.get(self.model, Revisions())

    @property
    def live(self) -> list[Item]:
        """In the order to try them: this model's saves, then other models', newest first."""
        others = [i for m, each in self.by_model.items() if m != self.model for i in each.live]
        return self.own.live + sorted(others, key=lambda i: (i.modified, i.key), reverse=True)

    @property
    def files(self) -> list[Item]:
        return [item for revisions in self.by_model.values() for item in revisions.files]

    @property
    def is_deleted(self) -> bool:
        """Only a mark says so. Saves that are empty or missing may be damage."""
        return not self.live and any(revisions.marks for revisions in self.by_model.values())

    @property
    def modified(self) -> float:
        return max((item.modified for item in self.files), default=0)


def by_stream(items: Iterable[Item], model: str) -> dict[str, Listing]:
    listings: dict[str, Listing] = {}
    for item in items:
        if parts := KEY.fullmatch(item.key):
            name = stream_name(parts["name"])
            revisions = listings.setdefault(name, Listing(model)).by_model[parts["model"]]
            (revisions.marks if parts["mark"] else revisions.saves)[int(parts["revision"])] = item
    return listings


def model_of(save: Item) -> str:
    return save.key.rpartition("/")[2].partition(".")[0]


def stream_folder(name: str, under: str = "streams") -> str:
    """`Tank` becomes `!tank`, since some file systems would take it for `tank`."""
    return f"{under}/" + re.sub("[A-Z]", lambda found: "!" + found[0].lower(), name)


def stream_name(folder: str) -> str:
    return re.sub("!(.)", lambda found: found[1].upper(), folder)


def save_key(name: str, model: str, revision: int) -> str:
    return f"{stream_folder(name)}/{model}.{revision:012d}"
