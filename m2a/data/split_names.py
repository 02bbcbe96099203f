"""What people call the parts of a data set."""

import re
from collections.abc import Iterable
from pathlib import Path

SPLITS = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val", "eval": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


def split_named(name: str) -> str | None:
    """The split that `Valid` or `val2017` is."""
    return SPLITS.get(name.lower().rstrip("0123456789"))


def split_in(name: str) -> str | None:
    """The split that `instances_val2017` or `obj_Train_data` speaks of."""
    return next((SPLITS[w] for w in re.findall("[a-z]+", name.lower()) if w in SPLITS), None)


def named_splits(named: Iterable[tuple[str | None, Path]]) -> dict[str, Path]:
    """The first path of each split. A lone one is no split."""
    splits = {split: path for split, path in reversed(list(named)) if split}
    return dict(sorted(splits.items())) if len(splits) > 1 else {}
