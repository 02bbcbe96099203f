"""Metrics that are read off the streams and the queue at each scrape."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from m2a.review.accuracy import Accuracy
from m2a.state.guard import EVENT_KINDS, VERDICTS
from m2a.state.monitor import BINS
from m2a.watch.stats import LARGEST_SHARES, MOST_CLASSES
from service.monitoring.class_counts import ClassCounts
from service.runtime.engine import Engine
from service.sessions.overview import Row
from service.sessions.session import Session
from service.status import STATUSES

Reading = Callable[[Session], float | None]
Readings = Callable[[Session], Mapping[str, float | None]]


def _equaliser(name: str) -> Reading:
    return lambda session: getattr(session.stats.equaliser, name, None)


GAUGES: dict[str, tuple[str, Reading]] = {
    "drift": (
        "How far the frozen model's confidence is from its baseline, 0 to 1",
        lambda s: s.stats.drift,
    ),
    "agreement": (
        "Share of recent frames on which adapted and frozen agree",
        lambda s: s.stats.agreement,
    ),
    "entropy_nats": ("Mean entropy of recent answers", lambda s: s.stats.entropy),
    "dark_ratio": (
        "Share of recent frames that are too dark to judge",
        lambda s: s.stats.dark_share,
    ),
    "source_distance": (
        "Distance from the source weights, relative to their size",
        lambda s: s.stats.distance,
    ),
    "contrast_ratio": ("Recent frames' contrast, against clean ones'", _equaliser("contrast")),
    "sharpness_ratio": ("Recent frames' fine detail, against clean ones'", _equaliser("sharpness")),
    "noise_levels": ("Noise over clean frames', in levels of 255", _equaliser("noise")),
    "equaliser_strength": ("Share of the departure that is corrected", _equaliser("strength")),
}
COUNTERS: dict[str, tuple[str, Reading]] = {
    "steps": ("Updates in the stream's weights", lambda s: s.stats.step),
    "frames": ("Frames sent for the stream to adapt to", lambda s: s.stats.frames),
    "unlearned_frames": (
        "Frames that the guard or the budget left out",
        lambda s: s.stats.unlearned_frames,
    ),
    "rejected_updates": ("Updates that weren't finite", lambda s: s.stats.rejected_updates),
}
LABELLED_GAUGES: dict[str, tuple[str, str, Readings]] = {
    "loss": ("The last step's losses", "term", lambda s: s.stats.losses),
    "class_share": (
        "Share of recent answers or boxes by class, or of frames by tag",
        "class",
        lambda s: s.stats.class_shares,
    ),
    "family": (
        "1 for the masking family that is set",
        "family",
        lambda s: {s.state.settings.family: 1},
    ),
    "guard_verdict": (
        "1 for the guard's verdict",
        "verdict",
        lambda s: {verdict: int(verdict == s.stats.guard.verdict) for verdict in VERDICTS},
    ),
    "guard_signal": ("The signals behind the verdict", "signal", lambda s: s.stats.guard.signals),
}


class EngineCollector(Collector):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._shown: list[str] = []

    def collect(self) -> Iterator[Metric]:
        sessions = {s.name: s for s in list(self.engine.sessions.in_memory.values()) if s.exists}
        # A stream keeps its series while it stays in memory, so that graphs don't flicker.
        ranked = dict.fromkeys([*(name for name in self._shown if name in sessions), *sessions])
        self._shown = list(ranked)[: self.engine.options.metric_streams]
        shown = [sessions[name] for name in self._shown]
        yield from self._server(list(sessions.values()))
        # Stored streams too, or a camera that died during a restart would go unnoticed.
        overview = self.engine.sessions.overview
        rows = overview.rows(self.engine.sessions.stored)
        absent = sorted(row.name for row in rows if row.name not in sessions)
        absent = absent[: self.engine.options.metric_streams - len(shown)]
        yield from _statuses(rows, {*self._shown, *absent})
        yield from _stats(shown)
        yield _objects(shown, self.engine.model.labels)
        yield _answers(shown, self.engine.class_counts)
        yield from _accuracies(
            {session.name: overview.accuracy(session.review.sample) for session in shown}
            | {name: overview.accuracies.get(name) for name in absent}
        )
        yield _confidence(shown)
        yield _guard_events(shown)

    def _server(self, sessions: list[Session]) -> Iterator[Metric]:
        queue, memory = self.engine.queue, self.engine.sessions.eviction.memory_bytes
        model = self.engine.model
        about = GaugeMetricFamily("m2a_model_info", "The model's kind", labels=["task", "learns"])
        about.add_metric([model.task.name, str(model.learns).lower()], 1)
        yield about
        yield GaugeMetricFamily(
            "m2a_queue_frames", "Frames accepted and not yet learned from", queue.frames.total
        )
        yield GaugeMetricFamily("m2a_queue_limit_frames", "The queue's size", queue.frames.limit)
        yield GaugeMetricFamily(
            "m2a_queue_bytes", "Bodies that wait to be decoded", queue.bytes.total
        )
        yield GaugeMetricFamily("m2a_stream_memory_bytes", "Streams' states", memory)
        bound = GaugeMetricFamily(
            "m2a_memory_bound_bytes", "The most memory that the limits allow", labels=["use"]
        )
        for use, size in self.engine.worst_case.items():
            bound.add_metric([use], size)
        yield bound
        busy = CounterMetricFamily("m2a_worker_busy_seconds", "The worker's time", labels=["work"])
        for priority, seconds in self.engine.worker.busy_seconds.items():
            busy.add_metric([priority.name.lower()], seconds)
        yield busy
        fleet = GaugeMetricFamily("m2a_streams", "Streams in memory by verdict", labels=["verdict"])
        verdicts = Counter(session.stats.guard.verdict for session in sessions)
        for verdict in VERDICTS:
            fleet.add_metric([verdict], verdicts[verdict])
        yield fleet


def _statuses(rows: list[Row], shown: Collection[str]) -> Iterator[Metric]:
    fleet = GaugeMetricFamily(
        "m2a_streams_by_status", "All streams, stored ones included", labels=["status"]
    )
    counts = Counter(row.status.status for row in rows)
    for status in STATUSES:
        fleet.add_metric([status], counts[status])
    own = GaugeMetricFamily("m2a_status", "1 for the stream's status", labels=["stream", "status"])
    last_frames = GaugeMetricFamily(
        "m2a_last_frame_timestamp_seconds", "When the stream last sent a frame", labels=["stream"]
    )
    for row in (row for row in rows if row.name in shown):
        last_frames.add_metric([row.name], row.last_frame_at or row.changed_at)
        for status in STATUSES:
            own.add_metric([row.name, status], status == row.status.status)
    yield from (fleet, own, last_frames)


def _stats(sessions: list[Session]) -> Iterator[Metric]:
    for kind, table in ((GaugeMetricFamily, GAUGES), (CounterMetricFamily, COUNTERS)):
        for name, (description, read) in table.items():
            family = kind(f"m2a_{name}", description, labels=["stream"])
            for session in sessions:
                if (value := read(session)) is not None:
                    family.add_metric([session.name], value)
            yield family
    for name, (description, label, read_all) in LABELLED_GAUGES.items():
        family = GaugeMetricFamily(f"m2a_{name}", description, labels=["stream", label])
        for session in sessions:
            for key, value in read_all(session).items():
                if value is not None:
                    family.add_metric([session.name, key], value)
        yield family


def _objects(sessions: list[Session], labels: list[str]) -> Metric:
    """With many classes, only the most numerous have a series."""
    family = GaugeMetricFamily(
        "m2a_objects", "Boxes served for the stream's last frame", labels=["stream", "class"]
    )
    few = len(labels) <= MOST_CLASSES
    for session in sessions:
        if (objects := session.activity.objects) is not None:
            counts = Counter(dict.fromkeys(labels if few else (), 0) | objects)
            for label, count in counts.most_common(None if few else LARGEST_SHARES):
                family.add_metric([session.name, label], count)
    return family


def _answers(sessions: list[Session], classes: ClassCounts) -> Metric:
    family = CounterMetricFamily(
        "m2a_answers", "Frames by class or tag, or a detector's boxes", labels=["stream", "class"]
    )
    for session in sessions:
        for label, count in classes.series(session.activity.answered).items():
            family.add_metric([session.name, label], count)
    return family


def _accuracies(accuracies: Mapping[str, Accuracy | None]) -> Iterator[Metric]:
    labels = GaugeMetricFamily("m2a_labelled_frames", "Behind the accuracy", labels=["stream"])
    until = GaugeMetricFamily(
        "m2a_last_labelled_timestamp_seconds", "When the latest of those came", labels=["stream"]
    )
    family = GaugeMetricFamily(
        "m2a_accuracy",
        "Measured on labelled frames, with the bounds of its 95 % interval",
        labels=["stream", "of", "bound"],
    )
    for stream, accuracy in accuracies.items():
        labels.add_metric([stream], accuracy.labelled if accuracy else 0)
        if accuracy:
            until.add_metric([stream], accuracy.until.timestamp())
        for name in ("served", "frozen", "difference"):
            if interval := getattr(accuracy, f"{name}_interval", None):
                values = (getattr(accuracy, name), *interval)
                for bound, value in zip(("estimate", "low", "high"), values, strict=True):
                    family.add_metric([stream, name, bound], value)
    yield from (labels, until, family)


def _confidence(sessions: list[Session]) -> Metric:
    family = HistogramMetricFamily(
        "m2a_confidence", "Confidence of both models on the same frames", labels=["stream", "model"]
    )
    edges = [str((place + 1) / BINS) for place in range(BINS)]
    for session in sessions:
        for model, histogram in session.state.monitor.histograms.items():
            counts = list(accumulate(histogram.counts))
            buckets = [*zip(edges, counts, strict=True), ("+Inf", counts[-1])]
            family.add_metric([session.name, model], buckets, histogram.total)
    return family


def _guard_events(sessions: list[Session]) -> Metric:
    family = CounterMetricFamily(
        "m2a_guard_events", "What the guard did", labels=["stream", "event"]
    )
    for session in sessions:
        for kind in EVENT_KINDS:
            family.add_metric([session.name, kind], session.state.guard.journal.counts[kind])
    return family
