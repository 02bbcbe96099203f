"""What has crossed a stream's lines and zones since it came into memory, for the metrics."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from m2a.settings import Settings
from m2a.tracking.following import Followed
from m2a.watch.stats import MOST_CLASSES
from service.monitoring.class_counts import ClassCounts

ByClass = defaultdict[Any, Counter[str]]


class Series(NamedTuple):
    crossings: dict[str, dict[str, dict[str, int]]]  # by place, direction and class
    present: dict[str, dict[str, int]]
    stays: dict[str, dict[str, int]]


@dataclass
class Traffic:
    crossings: ByClass = field(default_factory=lambda: defaultdict(Counter))
    stays: ByClass = field(default_factory=lambda: defaultdict(Counter))  # in seconds
    present: dict[str, dict[str, int]] = field(default_factory=dict)

    def add(self, followed: Followed, settings: Settings, classes: ClassCounts) -> None:
        classes = _for_stream(classes, settings)
        self.present = followed.results[-1].zones or {}
        for event in followed.events:
            classes.add(self.crossings[event.place, event.direction], [event.label])
            if seconds := event.stayed_seconds:
                classes.add(self.stays[event.place], [{event.label: seconds}])  # type: ignore[dict-item]

    def series(self, settings: Settings, classes: ClassCounts) -> Series:
        """Of the places that the stream has now."""
        classes, zones = _for_stream(classes, settings), settings.zones

        def present(zone: str) -> dict[str, int]:
            classes.add(found := Counter[str](), [self.present.get(zone, {})])
            return classes.series(found)

        return Series(
            {
                place: {
                    way: classes.series(self.crossings.get((place, way), {}))
                    for way in ("in", "out")
                }
                for place in settings.place_names
            },
            {zone: present(zone) for zone in zones},
            {zone: classes.series(self.stays.get(zone, {})) for zone in zones},
        )


def _for_stream(classes: ClassCounts, settings: Settings) -> ClassCounts:
    """A stream that reports a few classes has a series for each from the start."""
    own: Any = settings.classes
    has_few = own and len(own) <= MOST_CLASSES and not classes.are_named
    return ClassCounts(frozenset(own)) if has_few else classes.with_own(settings)
