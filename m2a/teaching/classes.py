"""The names of a stream's own classes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from m2a.data.labels import label_key, match_labels
from m2a.errors import DataError, SettingsError

LONGEST_NAME = 80


def checked_classes(names: Iterable[str], labels: Sequence[str]) -> list[str]:
    """Each once, in its first spelling. None may be a name by which the model has a class."""
    found: dict[str, str] = {}
    for name in map(str.strip, names):
        if not (label_key(name) and name.isprintable() and len(name) <= LONGEST_NAME):
            raise SettingsError(
                f"a class's name must be 1 to {LONGEST_NAME} printable characters, not {name!r:.99}"
            )
        if (known := class_named(name, labels)) is not None:
            raise SettingsError(f"{name!r} names the class {known!r} already; label with that")
        found.setdefault(label_key(name), name)
    return list(found.values())


def class_named(name: str, labels: Sequence[str]) -> str | None:
    with suppress(DataError):
        return labels[match_labels([name], labels)[name]]
    return None
