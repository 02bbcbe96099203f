"""What the names of a stream's files say: `streams/<name>/<model>.<revision>`.

A name that ends in `.deleted` marks that revision and all before it as deleted. The mark is in the
name, so no damage to a file's contents can make one or undo one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from m2a.cli import STREAM_NAME
from service.storage.base import Item

DELETED = ".deleted"
SAVE = re.compile(r"(?P<model>[0-9a-f]+)\.(?P<revision>\d+)(?P<mark>\.deleted)?")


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


class Listing:
    """One stream's files, by their models' fingerprints."""

    def __init__(self, items: list[Item]) -> None:
        self.by_model = defaultdict[str, Revisions](Revisions)
        for item in items:
            if parts := SAVE.fullmatch(item.key.split("/", 2)[2]):
                revisions = self.by_model[parts["model"]]
                kind = revisions.marks if parts["mark"] else revisions.saves
                kind[int(parts["revision"])] = item

    def of(self, fingerprint: str) -> Revisions:
        return self.by_model.get(fingerprint, Revisions())

    @property
    def live(self) -> list[Item]:
        return [item for revisions in self.by_model.values() for item in revisions.live]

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


def by_stream(items: Iterable[Item]) -> dict[str, list[Item]]:
    """The files in each folder that `stream_folder` could have named."""
    folders = defaultdict(list)
    for item in items:
        _, folder, *inside = item.key.split("/")
        name = re.sub("!(.)", lambda found: found[1].upper(), folder)
        if inside and re.fullmatch(STREAM_NAME, name):
            folders[name].append(item)
    return folders


def model_of(save: Item) -> str:
    return save.key.rpartition("/")[2].partition(".")[0]


def stream_folder(name: str, under: str = "streams") -> str:
    """`Tank` becomes `!tank`, since some file systems would take it for `tank`."""
    return f"{under}/" + re.sub("[A-Z]", lambda found: "!" + found[0].lower(), name)


def save_key(name: str, model: str, revision: int) -> str:
    return f"{stream_folder(name)}/{model}.{revision:012d}"
