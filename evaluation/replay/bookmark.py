"""Where an unfinished replay stands, so that the same command goes on from there."""

import base64
import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from evaluation.box_truth import is_detector
from evaluation.client import RemoteStream
from evaluation.replay.plan import Planned
from evaluation.replay.scorecard import Scorecard
from evaluation.results import Run, write_json
from evaluation.shapes import BoxRunShape, ClassRunShape, Hex, RunsShape, Shape
from m2a.data.archives import without_scratch
from m2a.data.json_files import blaming, read_object
from m2a.errors import DataError, ServerError

FORMAT: dict[str, Any] = {"format": "m2a-bookmark", "version": 1}
BOX_FORMAT = FORMAT | {"version": 2}  # a detector's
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


class ScorecardShape(Shape, strict=False):  # so that a list may stand for a tuple
    counts: tuple[NonNegativeInt, NonNegativeInt, float, tuple[int, int]]
    domains: dict[str, tuple[list[list[NonNegativeInt]], list[float], Hex]]


class MarkShape(Shape):
    snapshot: str
    scorecard: ScorecardShape


class BookmarkShape(RunsShape[ClassRunShape]):
    plan: str
    settings: Sequence[dict[str, Any]] = ()
    current: MarkShape | None


class BoxBookmarkShape(RunsShape[BoxRunShape]):
    checksum: str  # which vouches for the rest


class Bookmark:
    def __init__(
        self, folder: Path, description: Mapping[str, Any], plan: Sequence[Planned]
    ) -> None:
        self.path = folder / "unfinished.json"
        written_as = BOX_FORMAT if is_detector(description["model"]) else FORMAT
        self._header = written_as | {"plan": _digest(description, plan)}
        stored = _read(self.path) if self.path.exists() else {}
        self._settings = [planned.settings for planned in plan]
        # Settings outside the digest are compared by name, as far as the bookmark has them.
        pairs = zip(stored.get("settings", []), self._settings, strict=False)
        same_settings = all(then.items() <= now.items() for then, now in pairs)
        if not (same_settings and self._header.items() <= stored.items()):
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
        content = self._header | {"settings": self._settings, "runs": self.runs, "current": current}
        write_json(self.path, content | {"checksum": _checksum(content)})


def _read(path: Path) -> dict[str, Any]:
    with blaming(path, ADVICE):
        stored = read_object(path)
        if stored.get("format") != FORMAT["format"]:
            raise ValueError("it isn't a replay's bookmark")
        if stored["version"] > BOX_FORMAT["version"]:
            raise DataError(f"{path} is in format {stored['version']}; upgrade m2a, or {ADVICE}")
        # The first release wrote no checksum, so the shape is checked too.
        content = {key: value for key, value in stored.items() if key != "checksum"}
        if "checksum" in stored and stored["checksum"] != _checksum(content):
            raise ValueError("its checksum is wrong")
        has_boxes = stored["version"] == BOX_FORMAT["version"]
        (BoxBookmarkShape if has_boxes else BookmarkShape).model_validate(stored)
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
