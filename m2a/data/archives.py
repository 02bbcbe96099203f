"""Data that comes as a zip."""

import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from m2a.data.files import entries, has_suffix
from m2a.errors import DataError

MOST_BYTES = 8 << 30  # unpacked
MOST_FILES = 200_000
SCRATCH = "m2a-unpacked-"


@contextmanager
def unpacking(data: Path) -> Iterator[Path]:
    """A zip's content, for as long as the block lasts. Other data stays where it is."""
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as scratch:
        # In a folder of the zip's name, so that a message about a file names its zip.
        yield _unpack(data, Path(scratch, data.name)) if has_suffix(data, ".zip") else data


def without_scratch(text: str) -> str:
    """With an unpacked file's path from its zip's name on, which is the same in every run."""
    return re.sub(re.escape(str(Path(tempfile.gettempdir(), SCRATCH))) + r"\w+/", "", text)


def _unpack(data: Path, folder: Path) -> Path:
    try:
        folder.mkdir()
        with zipfile.ZipFile(data) as archive:
            members = archive.infolist()
            if len(members) > MOST_FILES or sum(each.file_size for each in members) > MOST_BYTES:
                raise DataError(
                    f"{data} holds over {MOST_FILES:,} files or {MOST_BYTES >> 30} GB; unpack it "
                    "yourself, and give the folder"
                )
            archive.extractall(folder)  # which keeps every path inside the folder
    except (zipfile.BadZipFile, zlib.error, OSError, RuntimeError, EOFError) as error:
        raise DataError(f"{data} can't be unpacked: {error}") from error
    inside = entries(folder)
    is_wrapped = len(inside) == 1 and inside[0].is_dir()  # as when a folder is zipped by a click
    return inside[0] if is_wrapped else folder
