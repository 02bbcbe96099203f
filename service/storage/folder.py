"""A store in a local folder."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from service.errors import StoreError
from service.storage.base import Item

PARTIAL = ".partial-"
ABANDONED_SECONDS = 3600


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def create(self, key: str, data: bytes) -> bool:
        path = self.root / key
        with self._as_store_error():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, prefix=PARTIAL) as partial:
                partial.write(data)
                partial.flush()
                os.fsync(partial.fileno())
                try:
                    os.link(partial.name, path)  # unlike a rename, it fails if the name is taken
                except FileExistsError:
                    return False
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        return True

    def read(self, key: str) -> bytes | None:
        with self._as_store_error(), suppress(FileNotFoundError):
            return (self.root / key).read_bytes()
        return None

    def delete(self, key: str) -> None:
        with self._as_store_error():
            (self.root / key).unlink(missing_ok=True)
        if key.count("/") > 1:
            with suppress(OSError):  # unless it is empty
                (self.root / key).parent.rmdir()

    def items(self, folder: str) -> list[Item]:
        with self._as_store_error():
            return sorted(self._walk(folder), key=lambda item: item.key)

    def _walk(self, folder: str) -> Iterator[Item]:
        with suppress(FileNotFoundError):
            for entry in list(os.scandir(self.root / folder)):
                with suppress(FileNotFoundError):  # pruned since it was listed
                    key, status = f"{folder}/{entry.name}", entry.stat()
                    if entry.is_dir():
                        yield from self._walk(key)
                    elif not entry.name.startswith(PARTIAL):
                        yield Item(key, status.st_size, status.st_mtime)
                    elif time.time() - status.st_mtime > ABANDONED_SECONDS:
                        os.unlink(entry.path)  # left by a killed process

    @contextmanager
    def _as_store_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"the state folder can't be used: {error.strerror}") from error
