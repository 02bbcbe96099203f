"""Where an unfinished replay stands, so that the same command goes on from there."""

import base64
import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evaluation.replay.plan import Planned
from evaluation.replay.scorecard import Scorecard
from evaluation.results import BOOKMARK, Run, header, read_stored, write_json
from m2a.client import RemoteStream
from m2a.data.archives import without_scratch
from m2a.data.json_files import blaming
from m2a.errors import DataError, ServerError

ADVICE = "delete it to start this replay over, or choose another --out"
LEAST_SECONDS_APART = 5
WORK_PER_MARK = 50  # times what a mark took, so that marks cost at most 2 %

# The digest covers only these, in this order, so a release that adds more still finds its bookmark.
DIGESTED_MODEL = "name task input_size device precision fingerprint trained_values"
DIGESTED_SETTINGS = (
    "method guard budget family views mask_step patches aligned fill cutoff consistency_weight "
    "entropy_weight ranking_weight layers optimizer learning_rate beta1 beta2 weight_decay steps "
    "min_batch seed guard_without"
)


class Bookmark:
    def __init__(
        self, folder: Path, description: Mapping[str, Any], plan: Sequence[Planned]
    ) -> None:
        self.path, self._plan = folder / BOOKMARK, _digest(description, plan)
        self._settings = [planned.settings for planned in plan]
        stored = _read(self.path) if self.path.exists() else {}
        # Settings outside the digest are compared by name, as far as the bookmark has them.
        pairs = zip(stored.get("settings", []), self._settings, strict=False)
        if stored.get("plan") != self._plan or not all(a.items() <= b.items() for a, b in pairs):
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
            with suppress(ServerError), blaming(self.path, ADVICE):
                stream.call("POST", "/restore", content=base64.b64decode(self._current["snapshot"]))
                scorecard.restore(self._current["scorecard"])

    def mark_if_due(self, stream: RemoteStream, scorecard: Scorecard) -> None:
        if (started := time.monotonic()) < self._due:
            return
        with suppress(ServerError):  # a store that is down doesn't stop serving, nor a replay
            snapshot = base64.b64encode(stream.snapshot()).decode()
            self._write({"snapshot": snapshot, "scorecard": scorecard.to_json()})
        taken = time.monotonic() - started
        self._due = time.monotonic() + max(LEAST_SECONDS_APART, WORK_PER_MARK * taken)

    def finish(self, run: Run) -> None:
        self.runs.append(run)
        self._write(None)

    def _write(self, current: dict[str, Any] | None) -> None:
        self._current = current
        content = header("bookmark") | {"plan": self._plan}
        content |= {"settings": self._settings, "runs": self.runs, "current": current}
        write_json(self.path, content | {"checksum": _checksum(content)})


def _read(path: Path) -> dict[str, Any]:
    stored = read_stored(path, "bookmark", ADVICE)
    checksum = stored.pop("checksum", None)  # which the first release didn't write
    if checksum not in (None, _checksum(stored)):
        raise DataError(f"{path} is damaged (its checksum is wrong); {ADVICE}")
    return stored


def _checksum(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _digest(description: Mapping[str, Any], plan: Sequence[Planned]) -> str:
    model = {key: description["model"][key] for key in DIGESTED_MODEL.split()}
    digest = hashlib.sha256(json.dumps({**description, "model": model}, sort_keys=True).encode())
    for planned in plan:
        settings = {key: planned.settings[key] for key in DIGESTED_SETTINGS.split()}
        digest.update(repr((planned.variant, planned.order, planned.batch_size, settings)).encode())
    for stage in plan[0].stages:
        truths = repr((stage.name, [frame.truth for frame in stage.frames]))
        digest.update(without_scratch(truths).encode())
    return digest.hexdigest()
