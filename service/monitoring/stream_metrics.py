"""Metrics that are read off the streams and the queue at each scrape."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from m2a.models.model import Model
from m2a.review.accuracy import Accuracy
from m2a.state.guard import VERDICTS
from m2a.state.monitor import BINS
from m2a.state.stream import State
from m2a.watch.stats import LARGEST_SHARES, MOST_CLASSES
from service.runtime.engine import Engine
from service.schemas import StreamSummary
from service.sessions.overview import accuracy_on
from service.sessions.session import Session
from service.status import STATUSES

# By name: the field of a stream's stats, and its description. A counter's name ends in `_total`.
STATS = {
    "drift": ("drift", "How far the frozen model's confidence is from its baseline, 0 to 1"),
    "agreement": ("agreement", "Share of recent frames on which adapted and frozen agree"),
    "entropy_nats": ("entropy", "Mean entropy of recent answers"),
    "dark_ratio": ("dark_share", "Share of recent frames that are too dark to judge"),
    "source_distance": ("distance", "Distance from the source weights, relative to their size"),
    "steps_total": ("step", "Updates in the stream's weights"),
    "frames_total": ("frames", "Frames sent for the stream to adapt to"),
    "unlearned_frames_total": ("unlearned_frames", "Frames that the guard or the budget left out"),
    "rejected_updates_total": ("rejected_updates", "Updates that weren't finite"),
}
EQUALISER = {
    "contrast_ratio": ("contrast", "Recent frames' contrast, against clean ones'"),
    "sharpness_ratio": ("sharpness", "Recent frames' fine detail, against clean ones'"),
    "noise_levels": ("noise", "Noise over clean frames', in levels of 255"),
    "equaliser_strength": ("strength", "Share of the departure that is corrected"),
}


class EngineCollector(Collector):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._shown: list[str] = []

    def collect(self) -> Iterator[Metric]:
        engine, most = self.engine, self.engine.options.metric_streams
        sessions = {s.name: s for s in list(engine.sessions.in_memory.values()) if s.exists}
        # A stream keeps its series while it stays in memory, so that graphs don't flicker.
        ranked = dict.fromkeys([*(name for name in self._shown if name in sessions), *sessions])
        self._shown = list(ranked)[:most]
        shown = [sessions[name] for name in self._shown]
        # Stored streams too, or a camera that died during a restart would go unnoticed.
        overview = engine.sessions.overview
        rows = [row for row in overview.rows(engine.sessions.stored) if row.status]
        absent = sorted({row.stream for row in rows} - sessions.keys())[: most - len(shown)]

        yield from _server(engine, sessions.values())
        yield from _statuses(rows, {*self._shown, *absent})
        yield from _streams(shown)
        yield from _traffic([each for each in shown if each.state.settings.tracks])
        yield from _accuracies(
            {session.name: accuracy_on(session.model, session.review.sample) for session in shown}
            | {name: overview.accuracies.get(name) for name in absent}
        )
        yield _confidence(shown)


def _metric(name: str, description: str, values: Any, *labels: str) -> Metric:
    """`values` is nested in a mapping for each label. None has no series."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"m2a_{name}", description, labels=labels)

    def add(keys: list[str], value: Any) -> None:
        if isinstance(value, Mapping):
            for key, inner in value.items():
                add([*keys, key], inner)
        elif value is not None:
            family.add_metric(keys, value)

    add([], values)
    return family


def _server(engine: Engine, sessions: Collection[Session]) -> Iterator[Metric]:
    queue, bound = engine.queue, engine.worst_case
    about = {name: _kind(each.model) for name, each in engine.lineup.models.items()}
    busy = {work.name.lower(): seconds for work, seconds in engine.worker.busy_seconds.items()}
    verdicts = _counts(VERDICTS, *(session.stats.guard.verdict for session in sessions))
    yield _metric("model_info", "Each model's kind", about, "model", "task", "learns")
    yield _metric("queue_frames", "Frames accepted and not yet learned from", queue.frames.total)
    yield _metric("queue_limit_frames", "The queue's size", queue.frames.limit)
    yield _metric("queue_bytes", "Bodies that wait to be decoded", queue.bytes.total)
    yield _metric("stream_memory_bytes", "Streams' states", engine.sessions.eviction.memory_bytes)
    yield _metric("memory_bound_bytes", "The most memory that the limits allow", bound, "use")
    yield _metric("worker_busy_seconds_total", "The worker's time", busy, "work")
    yield _metric("streams", "Streams in memory by verdict", verdicts, "verdict")


def _statuses(rows: list[StreamSummary], shown: Collection[str]) -> Iterator[Metric]:
    fleet = _counts(STATUSES, *(row.status for row in rows))
    own = {row.stream: _counts(STATUSES, row.status) for row in rows if row.stream in shown}
    last = {r.stream: (r.last_frame or r.changed).timestamp() for r in rows if r.stream in shown}
    yield _metric("streams_by_status", "All streams, stored ones included", fleet, "status")
    yield _metric("status", "1 for the stream's status", own, "stream", "status")
    yield _metric("last_frame_timestamp_seconds", "When its last frame came", last, "stream")


def _streams(sessions: list[Session]) -> Iterator[Metric]:
    def each(name: str, description: str, label: str, read: Callable[[Session], Any]) -> Metric:
        return _metric(name, description, {s.name: read(s) for s in sessions}, "stream", label)

    def objects(session: Session) -> Mapping[str, int] | None:
        """With many classes, only the most numerous have a series."""
        if not isinstance(found := session.activity.reading, dict):
            return None
        if len(labels := session.model.labelled_part.labels) <= MOST_CLASSES:
            return _counts(labels) | found
        return dict(Counter(found).most_common(LARGEST_SHARES))

    for name, (field, description) in (STATS | EQUALISER).items():
        owners = {s.name: s.stats.equaliser if name in EQUALISER else s.stats for s in sessions}
        values = {stream: getattr(owner, field, None) for stream, owner in owners.items()}
        yield _metric(name, description, values, "stream")
    kinds = {s.name: {s.pair.name: _kind(s.model)} for s in sessions}
    yield _metric("stream_info", "The stream's model", kinds, "stream", "model", "task", "learns")
    yield each("loss", "The last step's losses", "term", lambda s: s.stats.losses)
    yield each("objects", "Boxes served for the stream's last frame", "class", objects)
    yield each(
        "family", "1 for the family of masks", "family", lambda s: {s.state.settings.family: 1}
    )
    yield each("guard_signal", "Behind the verdict", "signal", lambda s: s.stats.guard.signals)
    yield each(
        "class_share",
        "Share of recent answers or boxes by class, or of frames by tag",
        "class",
        lambda s: s.stats.class_shares,
    )
    yield each(
        "answers_total",
        "Frames by class or tag, or a detector's boxes",
        "class",
        lambda s: s.pair.class_counts.with_own(s.state.settings).series(s.activity.answered),
    )
    yield each(
        "guard_verdict",
        "1 for the guard's verdict",
        "verdict",
        lambda s: _counts(VERDICTS, s.stats.guard.verdict),
    )
    yield each(
        "guard_events_total", "What the guard did", "event", lambda s: _guard_events(s.state)
    )


def _traffic(sessions: list[Session]) -> Iterator[Metric]:
    series = {
        s.name: s.activity.traffic.series(s.state.settings, s.pair.class_counts) for s in sessions
    }
    crossings, present, stays = ({name: each[n] for name, each in series.items()} for n in range(3))
    by_zone = "stream", "place", "class"
    yield _metric(
        "crossings_total", "Of lines and zones", crossings, *by_zone[:2], "direction", "class"
    )
    yield _metric("zone_objects", "What is in each zone now", present, *by_zone)
    yield _metric("zone_stay_seconds_total", "Of the things that have left a zone", stays, *by_zone)


def _accuracies(accuracies: Mapping[str, Accuracy | None]) -> Iterator[Metric]:
    def bounds(accuracy: Accuracy | None) -> dict[str, dict[str, float]]:
        return {
            name: {"estimate": getattr(accuracy, name), "low": interval[0], "high": interval[1]}
            for name in ("served", "frozen", "difference")
            if (interval := getattr(accuracy, f"{name}_interval", None))
        }

    labelled = {stream: each.labelled if each else 0 for stream, each in accuracies.items()}
    until = {stream: each and each.until.timestamp() for stream, each in accuracies.items()}
    found = {stream: bounds(each) for stream, each in accuracies.items()}
    yield _metric("labelled_frames", "Behind the accuracy", labelled, "stream")
    yield _metric("last_labelled_timestamp_seconds", "When the last of those came", until, "stream")
    yield _metric("accuracy", "On those, with its 95 % interval", found, "stream", "of", "bound")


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


def _kind(model: Model) -> dict[str, dict[str, int]]:
    return {model.task.name: {str(model.learns).lower(): 1}}


def _guard_events(state: State) -> dict[str, int]:
    """The detector's and its classifier's together."""
    counts = Counter(state.guard.journal.counts)
    counts.update(state.classifier.guard.journal.counts if state.classifier else {})
    return counts


def _counts(names: Collection[str], *found: str | None) -> dict[Any, int]:
    return dict.fromkeys(names, 0) | Counter(found)
