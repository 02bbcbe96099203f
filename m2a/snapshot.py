"""A stream's whole state as a safetensors file.

Each part of the state gives its own values (`stored.py`). Tensors are stored under their dotted
paths, and all else as JSON in the file's metadata, beside a checksum of both. Files of earlier
versions go through `migrations.py`.
"""

import hashlib
import json
from dataclasses import asdict, replace
from functools import reduce
from mmap import mmap
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from m2a.errors import NewerSnapshotError, SettingsError, SnapshotError, WrongModelError
from m2a.migrations import MIGRATIONS
from m2a.models.model import Model
from m2a.optimizers import Tensors
from m2a.settings import Settings
from m2a.state.pending import MOST_PENDING
from m2a.state.stream import State, initial_state, without_frames
from m2a.stored import LARGEST_NUMBER as LARGEST_NUMBER
from m2a.stored import Record, leaves
from m2a.tensor_file import raw_bytes, tensor_file

FORMAT = "m2a-snapshot"
VERSION = 4
LONGEST_HEADER = 1 << 20
MOST_WAITING = MOST_PENDING  # its name in the first release
MALFORMED = (KeyError, ValueError, TypeError, AttributeError, OverflowError, RuntimeError)

Metadata = dict[str, str]


def write_snapshot(model: Model, state: State, *, frames: bool = True) -> bytes:
    return bytes(snapshot_file(model, state, frames=frames))


def snapshot_file(model: Model, state: State, *, frames: bool = True, **notes: str) -> mmap:
    """`frames=False` leaves out the footage that it holds. `notes` join the metadata."""
    if not frames:
        state = without_frames(state)
    elif len(state.pending) > MOST_PENDING:
        state = replace(state, pending=state.pending[-MOST_PENDING:])
    tensors: Tensors = {}
    values: dict[str, Any] = {"settings": asdict(state.settings)}
    for path, value in leaves(state):
        if isinstance(value, Tensor):
            tensors[path] = value.cpu()
        else:
            *parents, name = path.split(".")
            reduce(lambda tree, key: tree.setdefault(key, {}), parents, values)[name] = value
    metadata = notes | {
        "format": FORMAT,
        "version": str(VERSION),
        "model": model.name,
        "fingerprint": model.fingerprint,
        "state": json.dumps(values),
    }
    return tensor_file(tensors, metadata | {"checksum": checksum(metadata, tensors)})


def read_snapshot(model: Model, data: bytes) -> State:
    metadata, tensors = _read_verified(data)
    if metadata.get("fingerprint") not in model.fingerprints:
        raise WrongModelError(
            f"the snapshot fits {metadata.get('model')!r} with the weights "
            f"{metadata.get('fingerprint')}, not {model.name!r} with {model.fingerprint}"
        )
    settings = settings_in(metadata)
    try:
        tree = json.loads(metadata["state"]) | {"settings": {}}
        values = dict(leaves(tree)) | tensors
        for version in range(int(metadata["version"]), VERSION):
            values, settings = MIGRATIONS[version](values, settings, model)
        fresh = initial_state(model, settings)
        if len(values["answers.class_shares"]) == 1 < len(model.labels):
            values |= _for_two_classes(values, fresh)
        record = Record(values)
        state = fresh.load_state_dict(record)
    except SettingsError:
        raise
    except MALFORMED as error:
        raise SnapshotError(f"the snapshot is damaged: {error!r}") from error
    if record.values:
        raise _not_understood(f"it holds {min(record.values)!r}", metadata)
    return state


def read_settings(data: bytes) -> Settings:
    """These open with any model. A setting that is newer than the file takes its default."""
    return settings_in(_read_verified(data)[0])


def read_metadata(data: bytes) -> Metadata:
    """The file's start is enough for this, so the checksum isn't verified."""
    # The library reads metadata from files on disk only.
    length = min(int.from_bytes(data[:8], "little"), LONGEST_HEADER)
    try:
        metadata: Metadata = json.loads(data[8 : 8 + length])["__metadata__"]
        ours = metadata["format"] == FORMAT and int(metadata["version"]) > 0
    except MALFORMED:
        ours = False
    if not ours:
        raise SnapshotError("this isn't a whole m2a snapshot; GET /snapshots/{id} gives one")
    return metadata


def settings_in(metadata: Metadata) -> Settings:
    try:
        return Settings(**json.loads(metadata["state"])["settings"])
    except MALFORMED as error:
        raise _not_understood(f"in its settings, {error}", metadata) from error


def checksum(metadata: Metadata, tensors: Tensors) -> str:
    """Later versions must keep this rule, since it is how their files are told from damage."""
    layout = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    covered = {key: value for key, value in metadata.items() if key != "checksum"}
    digest = hashlib.sha256(json.dumps([covered, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(raw_bytes(tensors[name]).numpy().data)
    return digest.hexdigest()


def _for_two_classes(values: dict[str, Any], fresh: State) -> dict[str, Any]:
    """A model with one output once had one class, always sure. What rests on that starts anew."""
    by_confidence = ("monitor.", "guard.evidence.", "pending.")
    return {
        path: value
        for path, value in leaves(fresh)
        if (path.startswith(by_confidence) and not path.endswith("spectrum"))
        or (isinstance(value, Tensor) and values.get(path, value).shape != value.shape)
    }


def _read_verified(data: bytes) -> tuple[Metadata, Tensors]:
    metadata = read_metadata(data)
    version = int(metadata["version"])
    try:
        tensors = safetensors.torch.load(data)
    except (SafetensorError, *MALFORMED) as error:
        raise SnapshotError(f"the snapshot is damaged: {error}") from error
    has_checksum = version >= 3 or "checksum" in metadata  # damage may have hit the version
    if has_checksum and metadata.get("checksum") != checksum(metadata, tensors):
        raise SnapshotError("the snapshot is damaged: its contents don't match their checksum")
    if version > VERSION:
        raise NewerSnapshotError(f"the snapshot is in format {version}; upgrade m2a to open it")
    return metadata, tensors


def _not_understood(problem: str, metadata: Metadata) -> SnapshotError:
    """What is unknown in an intact file was written by a later release, and mustn't be pruned."""
    if "checksum" in metadata:
        return NewerSnapshotError(f"upgrade m2a to open this snapshot: {problem}")
    return SnapshotError(f"the snapshot is damaged: {problem}")
