"""Writing what a later run, or another program, will read."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from mmap import mmap
from pathlib import Path

PARTIAL = ".partial-"


def cache_folder() -> Path:
    return Path(os.environ.get("M2A_CACHE") or Path.home() / ".cache" / "m2a")


def write_whole(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Whole or not at all, though the power fails or another run writes the same file."""
    with written_beside(path, data, mode) as partial:
        partial.replace(path)


@contextmanager
def written_beside(path: Path, data: bytes | mmap, mode: int) -> Iterator[Path]:
    """A hidden file that is whole on the disk, until the block has given it its real name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not by `tempfile`, whose files only their owner may read, whatever the umask.
    partial = path.with_name(PARTIAL + secrets.token_hex(8))
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield partial
    finally:
        with suppress(OSError):
            partial.unlink()


def make_private_folder(folder: Path) -> None:
    """Each folder that this has to make is its owner's alone."""
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(0o700, exist_ok=True)
