"""Labelled tags in the terms of the multi-label classifier that is scored on them."""

from collections.abc import Mapping, Sequence
from typing import Any

from m2a.data.files import first_of, note_once
from m2a.data.labels import match_classes
from m2a.data.tags import MULTI_LABEL, Tags

TrueTags = tuple[int, ...]


def is_multi_label(model: Mapping[str, Any]) -> bool:
    return model.get("task") == MULTI_LABEL


def match_tags(frames: Sequence[Tags], labels: Sequence[str]) -> list[TrueTags]:
    used = (name for tags in frames for name in tags.names)
    indices = match_classes(used, frames[0].classes, labels)
    labelled = set(indices.values())
    if absent := [repr(label) for index, label in enumerate(labels) if index not in labelled]:
        note_once(f"counted as wrong if answered, as no column of the data: {first_of(absent)}")
    return [tuple(sorted({indices[name] for name in tags.names})) for tags in frames]
