"""A stream's whole state as a safetensors file.

Tensors are stored under their dotted paths in `State`, and all else as JSON in the metadata. A
file is read by filling in a fresh state, so only what has the fresh state's form gets in.
"""

import json
import math
from dataclasses import fields, is_dataclass, replace
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from m2a.errors import NewerSnapshotError, SettingsError, SnapshotError, WrongModelError
from m2a.guard.state import Journal
from m2a.intake import Answered
from m2a.models.model import Model
from m2a.settings import Settings
from m2a.state import State, fresh

FORMAT = "m2a-snapshot"
VERSION = 1
LONGEST_HEADER = 1 << 20
LARGEST_NUMBER = 2**53
MOST_WAITING = 1024


def write_snapshot(model: Model, state: State, *, frames: bool = True) -> bytes:
    """`frames=False` leaves out the footage that is held to be learned from."""
    if not frames:
        intake, kept = state.intake.after(state.intake), state.method.without_frames(state.tensors)
        state = replace(state, intake=intake, tensors=kept)
    tensors: dict[str, Tensor] = {}
    values = _take_apart(state, "", tensors)
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "model": model.name,
        "fingerprint": model.fingerprint,
        "state": json.dumps(values),
    }
    return safetensors.torch.save(tensors, metadata)


def read_snapshot(model: Model, data: bytes) -> State:
    metadata = _metadata(data)
    if metadata.get("fingerprint") != model.fingerprint:
        raise WrongModelError(
            f"the snapshot fits {metadata.get('model')!r} with the weights "
            f"{metadata.get('fingerprint')}, not {model.name!r} with {model.fingerprint}"
        )
    template = fresh(model, read_settings(data))
    try:
        tensors = safetensors.torch.load(data)
        state: State = _filled(template, json.loads(metadata["state"]), "", tensors)
    except (SafetensorError, KeyError, ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise SnapshotError(f"the snapshot is damaged: {error!r}") from error
    return state


def read_settings(data: bytes) -> Settings:
    """These open with any model."""
    try:
        return Settings(**json.loads(_metadata(data)["state"])["settings"])
    except (SettingsError, KeyError, ValueError, TypeError, RecursionError) as error:
        raise SnapshotError(f"the snapshot's settings are wrong: {error}") from error


def _metadata(data: bytes) -> dict[str, str]:
    # The library reads metadata from files on disk only.
    length = int.from_bytes(data[:8], "little")
    try:
        metadata: dict[str, str] = json.loads(data[8 : 8 + min(length, LONGEST_HEADER)])[
            "__metadata__"
        ]
        ours, version = metadata["format"] == FORMAT, int(metadata["version"])
    except (KeyError, ValueError, TypeError, OverflowError, RecursionError):
        ours = False
    if not ours:
        raise SnapshotError("this isn't a whole m2a snapshot; GET /snapshots/{id} gives one")
    if version > VERSION:
        raise NewerSnapshotError(f"the snapshot is in format {version}; upgrade m2a to open it")
    return metadata


def _parts(value: Any) -> dict[str, Any] | None:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value if isinstance(value, dict) else None


def _take_apart(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors[path] = value.cpu().contiguous().clone()
        return None
    if isinstance(value, tuple):
        return [_take_apart(item, path, tensors) for item in value]
    if (parts := _parts(value)) is not None:
        return {
            k: _take_apart(part, f"{path}.{k}".lstrip("."), tensors) for k, part in parts.items()
        }
    return value


def _filled(template: Any, stored: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(template, Settings):
        return template
    if isinstance(template, Answered):
        return _waiting(template, path, tensors)
    if isinstance(template, Tensor):
        return _tensor(template, tensors[path], path)
    if isinstance(template, Journal):
        return Journal.from_stored(stored)
    if (parts := _parts(template)) is not None:
        parts = {
            k: _filled(part, stored[k], f"{path}.{k}".lstrip("."), tensors)
            for k, part in parts.items()
        }
        return parts if isinstance(template, dict) else replace(template, **parts)
    if isinstance(template, tuple):
        return tuple(_filled(t, s, path, tensors) for t, s in zip(template, stored, strict=True))
    return _plain(template, stored, path)


def _plain(template: Any, stored: Any, path: str) -> Any:
    if type(template) is float and type(stored) is int:
        stored = float(stored) if abs(stored) < LARGEST_NUMBER else math.inf
    if type(stored) is not type(template):
        raise SnapshotError(f"the snapshot's {path} must be of type {type(template).__name__}")
    least = 0 if type(stored) is int else -LARGEST_NUMBER
    if not least <= stored <= LARGEST_NUMBER:
        raise SnapshotError(f"the snapshot's {path} is out of range")
    return stored


def _tensor(template: Tensor, stored: Tensor, path: str) -> Tensor:
    if stored.shape != template.shape or stored.dtype != template.dtype:
        raise SnapshotError(
            f"the snapshot's {path} is {stored.dtype} {list(stored.shape)}, and must be "
            f"{template.dtype} {list(template.shape)}"
        )
    if not (stored.float().abs() <= LARGEST_NUMBER).all():
        raise SnapshotError(f"the snapshot's {path} holds values that aren't finite, or nearly so")
    if path.endswith(("variance", "count")) and (stored < 0).any():
        raise SnapshotError(f"the snapshot's {path} holds negative values")
    return stored.to(template.device)


def _waiting(template: Answered, path: str, tensors: dict[str, Tensor]) -> Answered:
    frames = tensors[f"{path}.frames"]
    if frames.shape[1:] != template.frames.shape[1:]:  # held at another --image-size
        return template
    if len(frames) > MOST_WAITING:
        raise SnapshotError(f"the snapshot holds over {MOST_WAITING} frames")
    return Answered(
        *(
            _tensor(
                empty.new_empty(len(frames), *empty.shape[1:]),
                tensors[f"{path}.{name}"],
                f"{path}.{name}",
            )
            for name, empty in vars(template).items()
        )
    )
