"""Prints the Grafana dashboard. `make generated` writes it to dashboard.json."""

from typing import Any

from grafana_foundation_sdk.builders import dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataSourceRef,
    VariableRefresh,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

PROMETHEUS = DataSourceRef(type_val="prometheus", uid="$datasource")
ONE = 'stream="$stream"'


def rate(series: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({series}[$__rate_interval]))"


def gauge(name: str, by: str = "stream") -> str:
    return f"max by ({by}) (m2a_{name}{{{ONE}}})"


def with_status(pattern: str) -> str:
    """Each pod counts every stream in the store, so pods aren't added up."""
    return f'sum(max by (status) (m2a_streams_by_status{{status=~"{pattern}"}}))'


def accuracy(of: str) -> str:
    return f'max by (bound) (m2a_accuracy{{{ONE}, of="{of}"}})'


def panel(builder: Any, title: str, about: str, queries: dict[str, str]) -> Any:
    builder = builder.title(title).description(about).datasource(PROMETHEUS)
    for reference, (legend, expression) in zip("ABCD", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(reference).expr(expression).legend_format(legend)
        if isinstance(builder, heatmap.Panel):
            query = query.format(PromQueryFormat.HEATMAP)
        builder = builder.with_target(query)
    return builder


def number(title: str, about: str, expression: str, legend: str = "") -> Any:
    return panel(stat.Panel(), title, about, {legend: expression}).span(4).height(4).decimals(0)


def graph(title: str, about: str, queries: dict[str, str], unit: str = "none") -> Any:
    return panel(timeseries.Panel(), title, about, queries).span(8).height(8).unit(unit)


def shares(title: str, about: str, queries: dict[str, str]) -> Any:
    return graph(title, about, queries, "percentunit").min(0).max(1)


def confidence_map(model: str) -> Any:
    buckets = rate(f'm2a_confidence_bucket{{{ONE}, model="{model}"}}', "le")
    about = "Frames a second in each band of confidence"
    return (
        panel(heatmap.Panel(), f"Confidence, {model}", about, {"{{le}}": buckets}).span(8).height(8)
    )


FLEET = [
    number("Streams", "Stored ones included", with_status(".*")),
    number("Silent", "No frame for longer than is usual for the camera", with_status("silent")),
    number(
        "Poor frames",
        "Dark, blank, stuck, degraded or drifting",
        with_status("dark|blank|stuck|degraded|drifting"),
    ),
    number("Poor adapting", "Collapsed or doubtful", with_status("collapsed|doubtful")),
    number("Frames a second", "Answered", rate("m2a_answered_frames_total")).decimals(1),
    number("Store failures", "In the last hour", "sum(increase(m2a_store_failures_total[1h]))"),
    graph(
        "Streams by status",
        "The same as on the live page",
        {"{{status}}": "max by (status) (m2a_streams_by_status)"},
    )
    .span(24)
    .height(6)
    .min(0)
    .decimals(0),
    shares(
        "Most drifted",
        "How far the frozen model's confidence is from each stream's baseline",
        {"{{stream}}": "topk(10, max by (stream) (m2a_drift))"},
    ),
    shares(
        "Least agreement",
        "Between the adapted and the frozen model",
        {"{{stream}}": "bottomk(10, max by (stream) (m2a_agreement))"},
    ),
    graph(
        "Requests",
        "By status; 429 means that the queue is full",
        {"{{status}}": rate("m2a_requests_total", "status")},
        "reqps",
    ),
    graph(
        "Latency, 95th percentile",
        "By stage; learning comes after the answer",
        {"{{stage}}": f"histogram_quantile(0.95, {rate('m2a_stage_seconds_bucket', 'stage, le')})"},
        "s",
    ),
    shares(
        "Queue",
        "Frames not yet learned from, of the most that fit",
        {"{{instance}}": "m2a_queue_frames / m2a_queue_limit_frames"},
    ),
    graph(
        "Worker's time",
        "Summed over pods",
        {"{{work}}": rate("m2a_worker_busy_seconds_total", "work")},
        "percentunit",
    ),
]

STREAM = [
    shares("Status", "1 for the one that it has", {"{{status}}": gauge("status", "status")}),
    shares(
        "Measured accuracy",
        "From reviewed frames, with the bounds of its 95 % interval",
        {"served, {{bound}}": accuracy("served"), "frozen, {{bound}}": accuracy("frozen")},
    ),
    graph(
        "Served minus frozen",
        "Adapting helps while all three lines are above 0",
        {"{{bound}}": accuracy("difference")},
        "percentunit",
    ),
    shares(
        "Mean confidence",
        "Adapting raises confidence whether or not it helps, so trust the frozen line",
        {
            "{{model}}": rate(f"m2a_confidence_sum{{{ONE}}}", "model")
            + " / "
            + rate(f"m2a_confidence_count{{{ONE}}}", "model")
        },
    ),
    confidence_map("frozen"),
    confidence_map("adapted"),
    shares(
        "Drift and agreement",
        "Dark frames don't count towards drift",
        {
            "drift": gauge("drift"),
            "agreement": gauge("agreement"),
            "dark frames": gauge("dark_ratio"),
        },
    ),
    graph(
        "Contrast and sharpness",
        "Against the model's clean frames. Fog lowers contrast, and blur lowers sharpness",
        {"contrast": gauge("contrast_ratio"), "sharpness": gauge("sharpness_ratio")},
        "percentunit",
    ).min(0),
    graph(
        "Noise",
        "Over that of the model's clean frames, in levels of 255",
        {"noise": gauge("noise_levels")},
    ).min(0),
    shares(
        "Equaliser",
        "How much of the difference it corrects: none if that is small, or if it does harm",
        {"strength": gauge("equaliser_strength")},
    ),
    shares(
        "Classes",
        "Share of recent answers, of a detector's boxes, or of frames by tag",
        {"{{class}}": gauge("class_share", "class")},
    ),
    graph(
        "Answers",
        "Frames a second by class or tag, or a detector's boxes",
        {"{{class}}": rate(f"m2a_answers_total{{{ONE}}}", "class")},
    ).min(0),
    graph(
        "Objects",
        "A detector's counts in the last frame",
        {"{{class}}": gauge("objects", "class")},
    )
    .min(0)
    .decimals(0),
    graph(
        "Entropy and losses",
        "In nats",
        {"entropy of answers": gauge("entropy_nats"), "{{term}} loss": gauge("loss", "term")},
    ),
    shares(
        "Guard's verdict",
        "While doubtful, the frozen model answers",
        {"{{verdict}}": gauge("guard_verdict", "verdict")},
    ),
    graph(
        "Guard's signals",
        "Each raises doubt when it reaches 1",
        {"{{signal}}": gauge("guard_signal", "signal")},
    ),
    graph(
        "Guard's events",
        "In the last 10 minutes",
        {"{{event}}": f"sum by (event) (increase(m2a_guard_events_total{{{ONE}}}[10m]))"},
    ),
    graph(
        "Distance from the source weights",
        "Relative to their size",
        {"distance": gauge("source_distance")},
        "percentunit",
    ),
    graph(
        "Learning",
        "Each second",
        {
            "frames": rate(f"m2a_frames_total{{{ONE}}}"),
            "frames left out": rate(f"m2a_unlearned_frames_total{{{ONE}}}"),
            "steps": rate(f"m2a_steps_total{{{ONE}}}"),
        },
    ),
    shares("Masking family", "The one that is set", {"{{family}}": gauge("family", "family")}),
]


def last_hour(name: str, by: str, only: str = "") -> str:
    return f"sum by ({by}) (increase(m2a_{name}_total{{{ONE}{only}}}[1h]))"


COUNTS = [
    graph(
        "Crossings",
        "In the hour before each point. GET /counts has the exact figures",
        {
            "{{place}} {{direction}}, {{class}}": last_hour("crossings", "place, direction, class")
            + " > 0"
        },
    )
    .min(0)
    .decimals(0),
    graph(
        "In each zone",
        "In the last frame",
        {"{{place}}, {{class}}": gauge("zone_objects", "place, class")},
    )
    .min(0)
    .decimals(0),
    graph(
        "Mean stay",
        "Of the things that left a zone in the hour before each point",
        {
            "{{place}}": last_hour("zone_stay_seconds", "place")
            + " / "
            + last_hour("crossings", "place", ', direction="out"')
        },
        "s",
    ).min(0),
]


def build() -> Any:
    streams = (
        dashboard.QueryVariable("stream")
        .datasource(PROMETHEUS)
        .query("label_values(m2a_steps_total, stream)")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    )
    board = (
        dashboard.Dashboard("m2a: confidence drift")
        .uid("m2a")
        .time("now-6h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(streams)
    )
    for title, panels in (("Fleet", FLEET), ("Stream $stream", STREAM), ("Counts", COUNTS)):
        board.with_row(dashboard.Row(title))
        for one in panels:
            board.with_panel(one)
    return board.build()


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True, indent=1).encode(build()))
