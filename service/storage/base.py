"""What a store must do. Any failure is a `StoreError`."""

from collections.abc import Iterable
from dataclasses import dataclass
from mmap import mmap
from typing import Protocol

from service.errors import StoreError
from service.monitoring.logs import log

Content = bytes | mmap


@dataclass(frozen=True)
class Item:
    key: str
    size: int
    modified: float


class Store(Protocol):
    def create(self, key: str, data: Content) -> bool:
        """Write a whole file or none. False if the key is taken: nothing is ever overwritten."""

    def read(self, key: str, first: int | None = None) -> bytes | None:
        """A file, or only its first bytes. None if there is none."""

    def delete(self, key: str) -> None: ...

    def items(self, folder: str) -> list[Item]:
        """Everything under a folder, at any depth, in order of key."""

    def remove(self, files: Iterable[Item]) -> bool:
        """False if it can't. Some stores allow writes and deny deletes; old files do no harm."""
        try:
            for item in files:
                self.delete(item.key)
        except StoreError as error:
            log.warning("old saves can't be removed", extra={"problem": str(error)})
            return False
        return True
