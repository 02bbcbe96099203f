"""What people call the parts of a data set."""

import re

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
