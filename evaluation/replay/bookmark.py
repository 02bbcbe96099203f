"""Where an unfinished replay stands, so that the same command goes on from there."""

import base64
import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evaluation.client import RemoteStream
from evaluation.replay.plan import Planned
from evaluation.replay.scorecard import Scorecard
from evaluation.results import Run, write_json
from m2a.errors import ServerError

FORMAT = {"format": "m2a-bookmark", "version": 1}
LEAST_SECONDS_APART = 5
WORK_PER_MARK = 50  # times what a mark took, so that marks cost at most 2 %


class Bookmark:
    def __init__(
        self, folder: Path, description: Mapping[str, Any], plan: Sequence[Planned]
    ) -> None:
        self.path = folder / "unfinished.json"
        self._header = FORMAT | {"plan": _digest(description, plan)}
        stored = json.loads(self.path.read_bytes()) if self.path.exists() else {}
        if any(stored.get(key) != value for key, value in self._header.items()):
            stored = {}
        self.runs: list[Run] = stored.get("runs", [])
        self._current: dict[str, Any] | None = stored.get("current")
        self._due = time.monotonic() + LEAST_SECONDS_APART

    @property
    def found(self) -> bool:
        return bool(self.runs or self._current)

    def resume(self, stream: RemoteStream, scorecard: Scorecard) -> None:
        """A snapshot that the server won't take, for its size, leaves the run to start over."""
        if self._current:
            with suppress(ServerError):
                stream.call("POST", "/restore", content=base64.b64decode(self._current["snapshot"]))
                scorecard.restore(self._current["scorecard"])

    def mark_if_due(self, stream: RemoteStream, scorecard: Scorecard) -> None:
        if (started := time.monotonic()) < self._due:
            return
        with suppress(ServerError):  # a store that is down doesn't stop serving, nor a replay
            snapshot = base64.b64encode(stream.snapshot()).decode()
            self._write({"snapshot": snapshot, "scorecard": scorecard.stored()})
        taken = time.monotonic() - started
        self._due = time.monotonic() + max(LEAST_SECONDS_APART, WORK_PER_MARK * taken)

    def finish(self, run: Run) -> None:
        self.runs.append(run)
        self._write(None)

    def _write(self, current: dict[str, Any] | None) -> None:
        self._current = current
        write_json(self.path, self._header | {"runs": self.runs, "current": current})


def _digest(description: Mapping[str, Any], plan: Sequence[Planned]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for planned in plan:
        digest.update(
            repr((planned.variant, planned.order, planned.batch_size, planned.settings)).encode()
        )
    for stage in plan[0].stages:
        digest.update(repr((stage.name, [frame.truth for frame in stage.frames])).encode())
    return digest.hexdigest()
