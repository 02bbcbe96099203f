"""Where the commands write."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from m2a.errors import DataError


def check_new_file(out: Path, example: str, overwrite: bool) -> None:
    if out.is_dir():
        raise DataError(f"{out} is a folder; name a file, such as --out {out / example}")
    if out.exists() and not overwrite:
        raise DataError(f"{out} exists; choose another --out, or pass --overwrite")


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """A scratch folder, whose files move in at the end. So a failure leaves earlier ones whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        yield Path(scratch)
        for file in Path(scratch).iterdir():
            file.replace(folder / file.name)
