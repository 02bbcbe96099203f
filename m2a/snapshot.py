"""A stream's whole state as a safetensors file.

Each part of the state gives its own values (`stored.py`). Tensors are stored under their dotted
paths, and all else as JSON in the file's metadata. Files of earlier versions go through
`migrations.py`.
"""

import json
import zlib
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import reduce
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from m2a.errors import NewerSnapshotError, SettingsError, SnapshotError, WrongModelError
from m2a.migrations import MIGRATIONS
from m2a.models.model import Model
from m2a.settings import Settings
from m2a.state.pending import MOST_PENDING
from m2a.state.stream import State, initial_state
from m2a.stored import LARGEST_NUMBER as LARGEST_NUMBER
from m2a.stored import Record, leaves

FORMAT = "m2a-snapshot"
VERSION = 2
LONGEST_HEADER = 1 << 20
MOST_WAITING = MOST_PENDING  # its name in the first release
MALFORMED = (KeyError, ValueError, TypeError, AttributeError, OverflowError, RuntimeError)


def write_snapshot(model: Model, state: State, *, frames: bool = True) -> bytes:
    """`frames=False` leaves out the footage that is held to be learned from."""
    if not frames:
        kept = state.method.without_frames(state.tensors)
        state = replace(state, pending=state.pending[:0], tensors=kept)
    tensors: dict[str, Tensor] = {}
    values: dict[str, Any] = {"settings": asdict(state.settings)}
    for path, value in leaves(state):
        if isinstance(value, Tensor):
            tensors[path] = value.cpu().contiguous().clone()
        else:
            *parents, name = path.split(".")
            reduce(lambda tree, key: tree.setdefault(key, {}), parents, values)[name] = value
    text = json.dumps(values)
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "model": model.name,
        "fingerprint": model.fingerprint,
        "state": text,
        "header_checksum": header_checksum(text, tensors),
    }
    return safetensors.torch.save(tensors, metadata)


def read_snapshot(model: Model, data: bytes) -> State:
    metadata, intact = _read_header(data)
    if metadata.get("fingerprint") != model.fingerprint:
        raise WrongModelError(
            f"the snapshot fits {metadata.get('model')!r} with the weights "
            f"{metadata.get('fingerprint')}, not {model.name!r} with {model.fingerprint}"
        )
    settings = read_settings(data)
    try:
        tree = json.loads(metadata["state"]) | {"settings": {}}
        values = dict(leaves(tree)) | safetensors.torch.load(data)
        for version in range(int(metadata["version"]), VERSION):
            values, settings = MIGRATIONS[version](values, settings, model)
        record = Record(values)
        state = initial_state(model, settings).load_state_dict(record)
    except SettingsError:
        raise
    except (SafetensorError, *MALFORMED) as error:
        raise SnapshotError(f"the snapshot is damaged: {error!r}") from error
    if record.values:
        raise _not_understood(f"it holds {min(record.values)!r}", intact)
    return state


def read_settings(data: bytes) -> Settings:
    """These open with any model. A setting that is newer than the file takes its default."""
    metadata, intact = _read_header(data)
    try:
        return Settings(**json.loads(metadata["state"])["settings"])
    except MALFORMED as error:
        raise _not_understood(f"in its settings, {error}", intact) from error


def header_checksum(state: str, tensor_names: Iterable[str]) -> str:
    return str(zlib.crc32(json.dumps([state, sorted(tensor_names)]).encode()))


def _not_understood(problem: str, intact: bool) -> SnapshotError:
    """What is unknown in an intact header was written by a later release, and mustn't be pruned."""
    if intact:
        return NewerSnapshotError(f"upgrade m2a to open this snapshot: {problem}")
    return SnapshotError(f"the snapshot is damaged: {problem}")


def _read_header(data: bytes) -> tuple[dict[str, str], bool]:
    """The file's metadata, and whether its checksum shows that it is as it was written."""
    # The library reads metadata from files on disk only.
    length = min(int.from_bytes(data[:8], "little"), LONGEST_HEADER)
    try:
        header = json.loads(data[8 : 8 + length])
        metadata: dict[str, str] = header.pop("__metadata__")
        ours, version = metadata["format"] == FORMAT, int(metadata["version"])
    except MALFORMED:
        ours = False
    if not ours:
        raise SnapshotError("this isn't a whole m2a snapshot; GET /snapshots/{id} gives one")
    if version > VERSION:
        raise NewerSnapshotError(f"the snapshot is in format {version}; upgrade m2a to open it")
    checksum = header_checksum(metadata.get("state", ""), header)
    return metadata, metadata.get("header_checksum") == checksum
