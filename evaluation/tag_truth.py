"""Labelled tags in the terms of the multi-label classifier that is scored on them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from m2a.data.files import first_of, note_once
from m2a.data.labels import match_labels
from m2a.data.tags import MULTI_LABEL, Tags
from m2a.errors import DataError

TrueTags = tuple[int, ...]


def is_multi_label(model: Mapping[str, Any]) -> bool:
    return model.get("task") == MULTI_LABEL


def match_tags(frames: Sequence[Tags], labels: Sequence[str]) -> list[TrueTags]:
    indices = match_labels((name for tags in frames for name in tags.names), labels)
    for name in set(frames[0].classes) - set(indices):
        with suppress(DataError):  # the model needn't know a class that no image has
            indices |= match_labels([name], labels)
    labelled = set(indices.values())
    if absent := [repr(label) for index, label in enumerate(labels) if index not in labelled]:
        note_once(f"counted as wrong if answered, as no column of the data: {first_of(absent)}")
    return [tuple(sorted({indices[name] for name in tags.names})) for tags in frames]
