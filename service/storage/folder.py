"""A store in a local folder."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from m2a.files import PARTIAL, written_beside
from service.errors import StoreError
from service.storage.base import Content, Item, Store

ABANDONED_SECONDS = 3600


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root

    def create(self, key: str, data: Content) -> bool:
        path = self.root / key
        with _as_store_error():
            new_folders = [folder for folder in path.parents if not folder.exists()]
            with written_beside(path, data, 0o600) as partial:
                try:
                    os.link(partial, path)  # unlike a rename, it fails if the name is taken
                except FileExistsError:
                    return False
            for named in (path, *new_folders):
                _sync(named.parent)
        return True

    def read(self, key: str, first: int | None = None) -> bytes | None:
        with _as_store_error(), suppress(FileNotFoundError), open(self.root / key, "rb") as file:
            return file.read(first)
        return None

    def delete(self, key: str) -> None:
        with _as_store_error():
            (self.root / key).unlink(missing_ok=True)
        if key.count("/") > 1:
            with suppress(OSError):  # unless it is empty
                (self.root / key).parent.rmdir()

    def items(self, folder: str) -> list[Item]:
        with _as_store_error():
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
                        with suppress(OSError):
                            os.unlink(entry.path)  # left by a killed process


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"the state folder can't be used: {error.strerror}") from error


def _sync(folder: Path) -> None:
    """Make a new name last. Windows can't open a folder, and some network shares can't sync one."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise
