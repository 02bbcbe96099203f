"""The server's own metrics. No label's value comes from a client."""

from contextlib import AbstractContextManager
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

STAGE_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
STORE_OPERATIONS = ("load", "save", "list", "delete", "snapshot", "damaged")


class ServerMetrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(namespace="m2a", registry=self.registry)
        self.requests = self._counter("requests", "Requests by route and status", "route", "status")
        self.frames = self._counter("answered_frames", "Frames answered", "served_by")
        self.saves = self._counter("saves", "Streams' automatic saves")
        self.store_failures = self._counter("store_failures", "Failures of the store", "operation")
        self.failed_steps = self._counter("failed_steps", "Learning steps that raised an error")
        self._stages = Histogram(
            "m2a_stage_seconds",
            "A request's time by stage: decode, wait for its stream, answer, learn",
            ["stage"],
            buckets=STAGE_BUCKETS,
            registry=self.registry,
        )
        # A counter that first appears at 1 shows no increase.
        for operation in STORE_OPERATIONS:
            self.store_failures.labels(operation)
        for status in (200, 429, 500):
            self.requests.labels("/predict", status)

    def stage(self, name: str) -> AbstractContextManager[Any]:
        return self._stages.labels(name).time()

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"m2a_{name}", description, labels, registry=self.registry)
