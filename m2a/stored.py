"""How each part of a stream writes and reads its own state.

A part is read by filling in a fresh one, so a file can bring only values of the fresh part's types
and shapes.
"""

from collections.abc import Iterator
from dataclasses import MISSING, Field, dataclass, fields, replace
from functools import cache
from typing import Any, Self, TypeVar

from torch import Tensor

from m2a.errors import SnapshotError

T = TypeVar("T")

LARGEST_NUMBER = 2**53
LONGEST_PATH = 200  # a path is repeated for every value under it
NOT_STORED = {"stored": False}  # a field's metadata, if it follows from the model and the settings


@dataclass(frozen=True)
class Stored:
    """A part whose fields are stored by name. Override both methods to store something else.

    A new field with a default needs nothing more. To rename or reshape one, add a migration.
    """

    def state_dict(self) -> dict[str, Any]:
        """Tensors, JSON values and further parts."""
        return {each.name: getattr(self, each.name) for each in self._stored_fields()}

    def load_state_dict(self, record: "Record") -> Self:
        """This fresh part with the record's values."""
        values = {
            each.name: record.take(each.name, getattr(self, each.name))
            for each in self._stored_fields()
            if (each.default is MISSING and each.default_factory is MISSING)
            or record.has(each.name)
        }
        return replace(self, **values)

    @classmethod
    @cache
    def _stored_fields(cls) -> list[Field[Any]]:
        return [each for each in fields(cls) if each.metadata.get("stored", True)]


@dataclass(frozen=True)
class Record:
    """A view of a file's values under one part's path. Reading a value removes it."""

    values: dict[str, Any]  # of the whole file, by dotted path
    prefix: str = ""

    def has(self, name: str) -> bool:
        path = self.prefix + name
        return path in self.values or any(key.startswith(f"{path}.") for key in self.values)

    def pop(self, name: str) -> Any:
        """A value as the file has it, for a part that checks it by itself."""
        return self.values.pop(self.prefix + name)

    def take(self, name: str, like: T) -> T:
        """A value of the same type and shape as `like`."""
        value: Any
        inner = replace(self, prefix=f"{self.prefix}{name}.")
        if isinstance(like, Stored):
            value = like.load_state_dict(inner)
        elif isinstance(like, dict):
            value = {key: inner.take(key, part) for key, part in like.items()}
        else:
            value = validate(self.pop(name), like, self.prefix + name)
        return value  # type: ignore[no-any-return]


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors and JSON values in a part or a dict, by dotted path."""
    if len(path) > LONGEST_PATH:
        raise SnapshotError(f"the snapshot holds a name of over {LONGEST_PATH} characters")
    value = value.state_dict() if isinstance(value, Stored) else value
    if isinstance(value, dict):
        for name, part in value.items():
            yield from leaves(part, f"{path}.{name}" if path else name)
    else:
        yield path, value


def tensor_bytes(value: Any) -> int:
    """Of all tensors in a part or a dict."""
    value = value.state_dict() if isinstance(value, Stored) else value
    if isinstance(value, dict):
        return sum(map(tensor_bytes, value.values()))
    return value.nbytes if isinstance(value, Tensor) else 0


def validate(value: Any, like: Any, path: str) -> Any:
    """A stored value, if it has the form of `like` and is in range."""
    if isinstance(like, tuple):
        return tuple(validate(*pair, path) for pair in zip(value, like, strict=True))
    if type(like) is float and type(value) is int:
        value = float(value)
    if type(value) is not type(like):
        raise SnapshotError(f"the snapshot's {path} must be of type {type(like).__name__}")
    if isinstance(like, Tensor):
        return _checked_tensor(value, like, path)
    if isinstance(value, str):
        return value.encode().decode()  # JSON lets in lone surrogates, which no reply can carry
    least = 0 if type(value) is int else -LARGEST_NUMBER
    if not least <= value <= LARGEST_NUMBER:
        raise SnapshotError(f"the snapshot's {path} is out of range")
    return value


def _checked_tensor(value: Tensor, like: Tensor, path: str) -> Tensor:
    if value.shape != like.shape or value.dtype != like.dtype:
        raise SnapshotError(
            f"the snapshot's {path} is {value.dtype} {list(value.shape)}, and must be "
            f"{like.dtype} {list(like.shape)}"
        )
    if not (value.float().abs() <= LARGEST_NUMBER).all():
        raise SnapshotError(f"the snapshot's {path} holds values that aren't finite, or nearly so")
    if path.endswith(("variance", "count")) and (value < 0).any():
        raise SnapshotError(f"the snapshot's {path} holds negative values")
    return value.to(like.device)
