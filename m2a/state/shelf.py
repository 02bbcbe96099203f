"""The labels of a classifier that isn't being served. They wait in the snapshots for its return."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from m2a.stored import Record, Stored

MEMORY = "classifier.memory."
OF_CLASSIFIER = "classifier.", "votes."

Values = dict[str, Any]


@dataclass(frozen=True)
class Shelf(Stored):
    """Only the classifier itself can read the values, so they are kept as the file had them."""

    values: Values = field(default_factory=dict)

    def state_dict(self) -> Values:
        return self.values

    def load_state_dict(self, record: Record) -> Self:
        paths = [path for path in record.values if path.startswith(record.prefix)]
        return type(self)(
            {path.removeprefix(record.prefix): record.values.pop(path) for path in paths}
        )


def swapped(
    values: Values, was: str | None, now: list[str], classes: list[str]
) -> tuple[Values, Values]:
    """A file's values without the classifier that it `was` for, and any labels for the one `now`.

    `classes` are those that the user had added, whose indices the labels hold.
    """
    kept = {path: value for path, value in values.items() if not path.startswith(OF_CLASSIFIER)}
    shelved = {path: value for path, value in kept.items() if path.startswith("shelf.")}
    is_back = shelved.get("shelf.owner") in [json.dumps([each, classes]) for each in now]
    has_labels = len(values.get(f"{MEMORY}examples.keys", ())) > 0
    if is_back or has_labels:
        kept = {path: value for path, value in kept.items() if path not in shelved}
    if has_labels:
        kept |= {f"shelf.{p}": value for p, value in values.items() if p.startswith(MEMORY)}
        kept["shelf.owner"] = json.dumps([was, classes])
    return kept, shelved if is_back else {}
