"""Counting a stream's answers by class, in a bounded number of series."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from m2a.cli import commas
from m2a.data.labels import match_labels
from m2a.errors import DataError, SettingsError
from m2a.models.model import Model
from m2a.review.questions import Reading
from m2a.stats import MOST_CLASSES
from service.config import Options

OTHER, UNCERTAIN = "(other)", "(uncertain)"


@dataclass(frozen=True)
class ClassCounts:
    # These have a series from the start, so that their first answer shows as an increase. If there
    # are none, the first classes that a stream answers get one.
    counted: frozenset[str]

    @classmethod
    def of(cls, model: Model, options: Options) -> Self:
        if not options.metric_classes:
            return cls(frozenset(model.labels if len(model.labels) <= MOST_CLASSES else ()))
        try:
            chosen = match_labels(commas(options.metric_classes), model.labels)
        except DataError as error:
            raise SettingsError(f"--metric-classes: {error}") from None
        return cls(frozenset(model.labels[index] for index in chosen.values()))

    def add(self, counts: Counter[str], readings: Iterable[Reading]) -> None:
        for reading in readings:
            for label, count in Counter([reading] if isinstance(reading, str) else reading).items():
                has_room = not self.counted and len(counts) < MOST_CLASSES
                known = label in self.counted or label in counts or label == UNCERTAIN
                counts[label if known or has_room else OTHER] += count

    def series(self, counts: Mapping[str, int]) -> dict[str, int]:
        return dict.fromkeys(sorted(self.counted), 0) | dict(counts)


def reading_of(fields: Mapping[str, Any]) -> Reading:
    """From a prediction's fields. An answer under the threshold counts for no class."""
    if "tags" in fields:
        return list(fields["tags"])
    reading: Reading = fields["counts"] if "counts" in fields else fields["label"]
    return UNCERTAIN if fields.get("uncertain") else reading
