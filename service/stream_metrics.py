"""Metrics that are read off the streams and the queue at each scrape."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from m2a.guard.state import EVENT_KINDS, VERDICTS
from m2a.monitor import BINS
from service.engine import Engine
from service.entry import Entry

Reading = Callable[[Entry], float | None]
Readings = Callable[[Entry], Mapping[str, float | None]]

GAUGES: dict[str, tuple[str, Reading]] = {
    "drift": (
        "How far the frozen model's confidence is from its baseline, 0 to 1",
        lambda e: e.figures.drift,
    ),
    "agreement": (
        "Share of recent frames on which adapted and frozen agree",
        lambda e: e.figures.agreement,
    ),
    "entropy_nats": ("Mean entropy of recent answers", lambda e: e.figures.entropy),
    "dark_ratio": (
        "Share of recent frames that are too dark to judge",
        lambda e: e.figures.dark_share,
    ),
    "source_distance": (
        "Distance from the source weights, relative to their size",
        lambda e: e.figures.distance,
    ),
}
COUNTERS: dict[str, tuple[str, Reading]] = {
    "steps": ("Updates in the stream's weights", lambda e: e.figures.step),
    "frames": ("Frames sent for the stream to adapt to", lambda e: e.figures.frames),
    "unlearned_frames": (
        "Frames that the guard or the budget left out",
        lambda e: e.figures.unlearned_frames,
    ),
    "rejected_updates": ("Updates that weren't finite", lambda e: e.figures.rejected_updates),
}
LABELLED_GAUGES: dict[str, tuple[str, str, Readings]] = {
    "loss": ("The last step's losses", "term", lambda e: e.figures.losses),
    "class_share": ("Share of recent answers by class", "class", lambda e: e.figures.class_shares),
    "family": ("1 for the masking family in use", "family", lambda e: {e.state.settings.family: 1}),
    "guard_verdict": (
        "1 for the guard's verdict",
        "verdict",
        lambda e: {verdict: int(verdict == e.figures.guard.verdict) for verdict in VERDICTS},
    ),
    "guard_signal": ("The figures behind the verdict", "signal", lambda e: e.figures.guard.signals),
}


class EngineCollector(Collector):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._shown: list[str] = []

    def collect(self) -> Iterator[Metric]:
        entries = {e.name: e for e in list(self.engine.streams.entries.values()) if e.exists}
        # A stream keeps its series while it stays in memory, so that graphs don't flicker.
        ranked = dict.fromkeys([*(name for name in self._shown if name in entries), *entries])
        self._shown = list(ranked)[: self.engine.options.metric_streams]
        shown = [entries[name] for name in self._shown]
        yield from self._server(list(entries.values()))
        yield self._last_frames(shown, entries)
        yield from _figures(shown)
        yield _confidence(shown)
        yield _guard_events(shown)

    def _server(self, entries: list[Entry]) -> Iterator[Metric]:
        queue, streams = self.engine.queue, self.engine.streams
        yield GaugeMetricFamily(
            "m2a_queue_frames", "Frames accepted and not yet learned from", queue.frames
        )
        yield GaugeMetricFamily("m2a_queue_limit_frames", "The queue's size", queue.max_frames)
        yield GaugeMetricFamily("m2a_stream_memory_bytes", "Streams' states", streams.memory_bytes)
        busy = CounterMetricFamily("m2a_worker_busy_seconds", "The worker's time", labels=["work"])
        for urgency, seconds in self.engine.worker.busy_seconds.items():
            busy.add_metric([urgency.name.lower()], seconds)
        yield busy
        fleet = GaugeMetricFamily("m2a_streams", "Streams in memory by verdict", labels=["verdict"])
        verdicts = Counter(entry.figures.guard.verdict for entry in entries)
        for verdict in VERDICTS:
            fleet.add_metric([verdict], verdicts[verdict])
        yield fleet

    def _last_frames(self, shown: list[Entry], entries: dict[str, Entry]) -> Metric:
        """Stored streams too, or a camera that died during a restart would go unnoticed."""
        stored = dict(self.engine.streams.stored)
        absent = sorted(stored.keys() - entries.keys())[
            : self.engine.options.metric_streams - len(shown)
        ]
        family = GaugeMetricFamily(
            "m2a_last_frame_timestamp_seconds",
            "When the stream last sent a frame",
            labels=["stream"],
        )
        for entry in shown:
            family.add_metric(
                [entry.name], entry.last_frame_at or stored.get(entry.name, entry.used_at)
            )
        for name in absent:
            family.add_metric([name], stored[name])
        return family


def _figures(entries: list[Entry]) -> Iterator[Metric]:
    for kind, table in ((GaugeMetricFamily, GAUGES), (CounterMetricFamily, COUNTERS)):
        for name, (description, read) in table.items():
            family = kind(f"m2a_{name}", description, labels=["stream"])
            for entry in entries:
                if (value := read(entry)) is not None:
                    family.add_metric([entry.name], value)
            yield family
    for name, (description, label, read_all) in LABELLED_GAUGES.items():
        family = GaugeMetricFamily(f"m2a_{name}", description, labels=["stream", label])
        for entry in entries:
            for key, value in read_all(entry).items():
                if value is not None:
                    family.add_metric([entry.name, key], value)
        yield family


def _confidence(entries: list[Entry]) -> Metric:
    family = HistogramMetricFamily(
        "m2a_confidence", "Confidence of both models on the same frames", labels=["stream", "model"]
    )
    edges = [str((place + 1) / BINS) for place in range(BINS)]
    for entry in entries:
        for model, histogram in entry.state.monitor.histograms.items():
            counts = list(accumulate(histogram.counts))
            buckets = [*zip(edges, counts, strict=True), ("+Inf", counts[-1])]
            family.add_metric([entry.name, model], buckets, histogram.total)
    return family


def _guard_events(entries: list[Entry]) -> Metric:
    family = CounterMetricFamily(
        "m2a_guard_events", "What the guard did", labels=["stream", "event"]
    )
    for entry in entries:
        for kind in EVENT_KINDS:
            family.add_metric([entry.name, kind], entry.state.guard.journal.counts[kind])
    return family
