"""A stream's whole state as a safetensors file.

Each part of the state gives its own values (`stored.py`). Tensors are stored under their dotted
paths, and all else as JSON in the file's metadata, beside a checksum of both. Files of earlier
versions go through `migrations.py`.
"""

import hashlib
import json
from dataclasses import replace
from functools import reduce
from mmap import mmap
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from m2a.adapt.optimizers import Tensors
from m2a.errors import NewerSnapshotError, SettingsError, SnapshotError, WrongModelError
from m2a.models.model import Model
from m2a.settings import Settings
from m2a.state.migrations import MIGRATIONS, choices_in, for_two_classes
from m2a.state.pending import MOST_PENDING
from m2a.state.shelf import swapped
from m2a.state.stream import State, initial_state, without_frames
from m2a.state.tensor_file import raw_bytes, tensor_file
from m2a.stored import Record, leaves

FORMAT = "m2a-snapshot"
VERSION = 5
LONGEST_HEADER = 1 << 20
MALFORMED = (KeyError, ValueError, TypeError, AttributeError, OverflowError, RuntimeError)

Metadata = dict[str, str]


def write_snapshot(model: Model, state: State, *, frames: bool = True) -> bytes:
    return bytes(snapshot_file(model, state, frames=frames))


def snapshot_file(model: Model, state: State, *, frames: bool = True, **notes: str) -> mmap:
    """`frames=False` leaves out the footage that it holds. `notes` join the metadata."""
    if not frames:
        state = without_frames(state)
    state = _within_limits(state)
    tensors: Tensors = {}
    values: dict[str, Any] = {"settings": state.settings.choices}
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
    if model.classifier:
        metadata["classifier"] = model.classifier.fingerprint
    return tensor_file(tensors, metadata | {"checksum": checksum(metadata, tensors)})


def read_snapshot(model: Model, data: bytes) -> State:
    metadata, tensors = _read_verified(data)
    if metadata.get("fingerprint") not in model.fingerprints:
        raise WrongModelError(
            f"the snapshot fits {metadata.get('model')!r} with the weights "
            f"{metadata.get('fingerprint')}, not {model.name!r} with {model.fingerprint}"
        )
    choices = settings_in(metadata, model).choices
    try:
        tree = json.loads(metadata["state"]) | {"settings": {}}
        values = dict(leaves(tree)) | tensors
        for version, migrate in MIGRATIONS.items():
            if int(metadata["version"]) <= version:
                values, choices = migrate(values, choices, model)
        fresh = initial_state(model, Settings.resolve(choices, model))
        if len(values["answers.class_shares"]) == 1 < len(model.labels):
            values = for_two_classes(values, fresh)
        has_same = model.classifier and metadata.get("classifier") in model.classifier.fingerprints
        shelved: dict[str, Any] = {}
        if not has_same:  # the detector goes on, and another classifier starts afresh
            now = list(model.classifier.fingerprints) if model.classifier else []
            own = choices.get("own_classes", [])
            values, shelved = swapped(values, metadata.get("classifier"), now, own)
        record = Record(values)
        state = fresh.load_state_dict(record)
        if has_same:
            state = replace(state, classifier=record.take("classifier", fresh.classifier))
        elif shelved:
            memory = Record(shelved, "shelf.classifier.").take("memory", fresh.labelled_part.memory)
            state = state.with_memory(memory)
    except SettingsError:
        raise
    except MALFORMED as error:
        raise SnapshotError(f"the snapshot is damaged: {error!r}") from error
    if record.values:
        raise _not_understood(f"it holds {min(record.values)!r}", metadata)
    return state


def with_classifier_of(model: Model, state: State, data: bytes) -> State:
    """What the file's classifier has learned, if this model has it too, behind any detector."""
    namer, fresh = model.classifier, state.classifier
    if not (namer and fresh and read_metadata(data).get("classifier") in namer.fingerprints):
        return state
    metadata, tensors = _read_verified(data)
    try:
        record = Record(dict(leaves(json.loads(metadata["state"]) | {"settings": {}})) | tensors)
        fresh = initial_state(namer, fresh.settings)
        return replace(state, classifier=record.take("classifier", fresh))
    except MALFORMED as error:
        raise SnapshotError(f"the snapshot is damaged: {error!r}") from error


def read_settings(model: Model, data: bytes) -> Settings:
    """The file's choices, resolved for this model, which needn't be the one that it fits."""
    return settings_in(_read_verified(data)[0], model)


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


def settings_in(metadata: Metadata, model: Model) -> Settings:
    try:
        stored, version = json.loads(metadata["state"])["settings"], int(metadata["version"])
        return Settings.resolve(choices_in(stored, version, model), model)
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


def _within_limits(state: State) -> State:
    classifier = state.classifier and _within_limits(state.classifier)
    return replace(state, pending=state.pending.last(MOST_PENDING), classifier=classifier)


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
