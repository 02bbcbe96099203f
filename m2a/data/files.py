"""A data set's files as people keep them, and naming those that go unused."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from unicodedata import normalize

SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff",
}  # fmt: skip
CLUTTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}  # what operating systems leave about
MOST_NAMED = 10

Note = Callable[[str], None]  # tells the user something that isn't an error


@cache  # a replay may read its data once for each severity
def note_once(message: str) -> None:
    print(message, file=sys.stderr)


def find_images(folder: Path) -> list[Path]:
    """Image files at any depth, with frame2 before frame10. Stray files are passed over."""
    return [path for path in find_files(folder) if is_image(path)]


def find_files(folder: Path) -> list[Path]:
    """At any depth. A link to a folder isn't followed, and is listed as a file."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    shown = (p for p in paths if not any(map(_is_hidden, p.relative_to(folder).parts)))
    return sorted(shown, key=_natural)


def entries(folder: Path) -> list[Path]:
    return sorted((path for path in folder.iterdir() if not _is_hidden(path.name)), key=_natural)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def folders_in(folder: Path) -> dict[str, Path]:
    """By their names in lower case."""
    return {path.name.lower(): path for path in subfolders(folder)}


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    return [path for path in entries(folder) if has_suffix(path, *suffixes)]


def has_suffix(path: Path, *suffixes: str) -> bool:
    return path.suffix.lower() in suffixes and path.is_file()


def holds_images(folder: Path) -> bool:
    return any(map(is_image, folder.rglob("*")))


def name_of(folder: Path) -> str:
    """Also of `.`."""
    return Path(os.path.abspath(folder)).name


def parent(folder: Path) -> Path:
    """Also of `.`, and in the form that the user gave."""
    return Path(os.path.normpath(folder / ".."))


def is_image(path: Path) -> bool:
    return has_suffix(path, *SUFFIXES)


def locate(folder: Path, listed: str) -> Path:
    """The file that a list means, though macOS may store é as an e and an accent."""
    path = folder / listed.replace("\\", "/")
    if listed.isascii() or path.exists():
        return path
    for part in Path(listed.replace("\\", "/")).parts:
        spellings = [folder / part, *(folder / normalize(form, part) for form in ("NFC", "NFD"))]
        folder = next((spelling for spelling in spellings if spelling.exists()), spellings[0])
    return folder


def note_some(places: Sequence[object], what: str, note: Note) -> None:
    """One line for all that share a fate, if there are any."""
    if places:
        more = f" and {len(places) - 1:,} more" if len(places) > 1 else ""
        note(f"{what}: {places[0]}{more}")


def note_left_out(paths: Iterable[Path], why: str, note: Note) -> None:
    """A line for each kind of file, so that a thousand sidecar files don't hide one photograph."""
    by_suffix = defaultdict(list)
    for path in paths:
        by_suffix[path.suffix.lower()].append(str(path))
    for names in by_suffix.values():
        more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
        note(f"left out, as {why}: {', '.join(names[:MOST_NAMED])}{more}")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def _natural(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", normalize("NFC", path.as_posix()))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
