"""Streams' counts: `counts/<name>/<year>-<month>/<day>.<revision>`, a safetensors file a day.

As with saves, a revision is created once. Each adds a batch to the one before, and names its last
batches, so one that is written again after a timeout counts once.
"""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from m2a.tracking.tally import Day
from service.errors import StoreError
from service.storage.base import Item, Store
from service.storage.listing import stream_folder

FORMAT, VERSION = "m2a-counts", 1
FILE = re.compile(r".*/(\d{4})-(\d\d)/(\d\d)\.(\d+)")
EPOCH = date(1970, 1, 1)
KEPT = 2  # revisions of a day; the older one stands in if the newer is damaged
NAMED_BATCHES = 32
ATTEMPTS = 3
READERS = 16


class StoredDay(NamedTuple):
    day: Day
    batches: list[str]


@dataclass(frozen=True)
class Counts:
    store: Store
    report_damage: Callable[[str], None]

    def files(self, name: str, month: str = "") -> dict[int, list[Item]]:
        """Each day's, newest first."""
        found = defaultdict(list)
        for item in reversed(self.store.items(f"{_folder(name)}/{month}".rstrip("/"))):
            if parts := FILE.fullmatch(item.key):
                found[(date(*map(int, parts.groups()[:3])) - EPOCH).days].append(item)
        return dict(found)

    def add(self, name: str, batch: str, days: Mapping[int, Day]) -> None:
        for number, day in days.items():
            if not any(self._add(name, batch, number, day) for _ in range(ATTEMPTS)):
                raise StoreError(f"another server keeps writing the counts of {name}")

    def read(self, days: Sequence[list[Item]]) -> Iterator[StoredDay | None]:
        """A few at a time, since a bucket takes its time over each."""
        with ThreadPoolExecutor(READERS, "counts") as threads:
            for first in range(0, len(days), 2 * READERS):
                yield from threads.map(self._newest, days[first : first + 2 * READERS])

    def delete(self, name: str) -> tuple[bool, bool]:
        """Whether there were any, and whether they are gone."""
        files = self.store.items(_folder(name))
        return bool(files), self.store.remove(files)

    def _add(self, name: str, batch: str, number: int, day: Day) -> bool:
        month, _, of_month = (EPOCH + timedelta(number)).isoformat().rpartition("-")
        files = self.files(name, month).get(number, [])
        earlier, batches = self._newest(files) or (None, [])
        if batch in batches:
            return True
        revision = int(files[0].key.rpartition(".")[2]) + 1 if files else 1
        data = _written(earlier + day if earlier else day, [*batches, batch][-NAMED_BATCHES:])
        if is_added := self.store.create(
            f"{_folder(name)}/{month}/{of_month}.{revision:09d}", data
        ):
            self.store.remove(files[KEPT - 1 :])
        return is_added

    def _newest(self, files: list[Item]) -> StoredDay | None:
        for item in files:
            if (data := self.store.read(item.key)) is None:  # its owner has just pruned it
                raise StoreError(f"{item.key} vanished while it was being loaded")
            try:
                return _read(data)
            except (SafetensorError, KeyError, ValueError, TypeError):
                self.report_damage(f"passed over {item.key}: it is damaged")
        return None


def _folder(name: str) -> str:
    return stream_folder(name, "counts")


def _written(day: Day, batches: list[str]) -> bytes:
    about = {"format": FORMAT, "version": VERSION, "keys": day.keys, "batches": batches}
    arrays = {"about": np.frombuffer(json.dumps(about).encode(), np.uint8)}
    arrays |= {"rows": np.ascontiguousarray(day.rows), "watched": np.ascontiguousarray(day.watched)}
    return safetensors.numpy.save(arrays | {"checksum": np.array([_checksum(arrays)])})


def _read(data: bytes) -> StoredDay:
    arrays = safetensors.numpy.load(data)
    if arrays.pop("checksum").item() != _checksum(arrays):
        raise ValueError
    if (about := json.loads(arrays["about"].tobytes()))["version"] > VERSION:
        raise StoreError(f"counts are in format {about['version']}; upgrade m2a to open them")
    keys = list(map(tuple, about["keys"]))
    return StoredDay(Day(keys, arrays["rows"], arrays["watched"]), about["batches"])


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    """Later versions must keep this rule, since it is how their files are told from damage."""
    value = 0
    for name, array in sorted(arrays.items()):
        value = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), value)
        value = zlib.crc32(array.ravel().data, value)
    return value
