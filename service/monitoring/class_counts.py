"""Counting a stream's answers by class, in a bounded number of series."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from m2a.cli import commas
from m2a.data.labels import match_labels
from m2a.errors import DataError, SettingsError
from m2a.models.model import Model
from m2a.results import Reading
from m2a.settings import Settings
from m2a.watch.stats import MOST_CLASSES
from service.config import Options

OTHER, UNCERTAIN = "(other)", "(uncertain)"


@dataclass(frozen=True)
class ClassCounts:
    # These have a series from the start, so that their first answer shows as an increase. If there
    # are none, the first classes that a stream answers get one.
    counted: frozenset[str]
    are_named: bool = False  # by a classifier, and not as the detector has them

    @classmethod
    def of(cls, model: Model, options: Options) -> Self:
        """Of `--metric-classes`, those that this model has."""
        labels, are_named = model.labelled_part.labels, bool(model.classifier)
        chosen = set[str]()
        for name in commas(options.metric_classes or ""):
            with suppress(DataError):
                chosen.add(labels[match_labels([name], labels)[name]])
        return cls(frozenset(chosen or (labels if len(labels) <= MOST_CLASSES else ())), are_named)

    def with_own(self, settings: Settings) -> Self:
        own = settings.own_classes[:MOST_CLASSES]
        return replace(self, counted=self.counted.union(own)) if own and self.counted else self

    def add(self, counts: Counter[str], readings: Iterable[Reading]) -> None:
        for reading in readings:
            for label, count in Counter([reading] if isinstance(reading, str) else reading).items():
                has_room = not self.counted and len(counts) < MOST_CLASSES
                known = label in self.counted or label in counts or label == UNCERTAIN
                counts[label if known or has_room else OTHER] += count

    def series(self, counts: Mapping[str, int]) -> dict[str, int]:
        return dict.fromkeys(sorted(self.counted), 0) | dict(counts)


def check_metric_classes(models: Iterable[Model], options: Options) -> None:
    labels = list(dict.fromkeys(label for model in models for label in model.labels))
    try:
        match_labels(commas(options.metric_classes or ""), labels)
    except DataError as error:
        raise SettingsError(f"--metric-classes: {error}") from None


def reading_of(result: Any) -> Reading:
    """A class under the threshold counts for none."""
    reading: Reading = result.reading
    return UNCERTAIN if isinstance(reading, str) and result.uncertain else reading
