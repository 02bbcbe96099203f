"""One stream under one set of settings, with the results that don't depend on the guard kept."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from evaluation.client import Client
from evaluation.corruptions import cache_folder
from evaluation.play import play
from evaluation.protocols import Stage
from m2a.cli import plain_console
from m2a.data.json_files import blaming, read_object
from m2a.errors import DataError
from m2a.files import write_whole

CACHE_VERSION = 1


@dataclass(frozen=True)
class Outcome:
    errors: list[float]  # of each scored frame, in percent: 0 or 100, or its pixels' share
    served_frozen: float  # in percent of the scored frames

    @property
    def error(self) -> float:
        return float(np.mean(self.errors))

    def worst_quarter(self, frozen: "Outcome") -> float:
        """The most points by which a quarter of the stream is above the frozen model."""
        gaps = np.subtract(self.errors, frozen.errors)
        return max(float(quarter.mean()) for quarter in np.array_split(gaps, min(4, len(gaps))))


def run(
    client: Client,
    stages: Sequence[Stage],
    batch_size: int,
    settings: Mapping[str, Any],
    advance: Callable[[int], None],
) -> Outcome:
    errors, served_frozen = [], []
    with client.stream(settings) as stream:
        for batch in play(stream, stages, batch_size):
            for answered in batch.frames:
                if answered.stage.scored:
                    errors.append(answered.error)
                    served_frozen.append(answered.served_by == "source")
            advance(len(batch.frames))
    return Outcome(errors, 100 * float(np.mean(served_frozen)))


def cached_run(
    client: Client,
    stages: Sequence[Stage],
    batch_size: int,
    settings: Mapping[str, Any],
    advance: Callable[[int], None],
) -> Outcome:
    """Found again by all that decides it: the model, the settings, and each frame and its truth."""
    with client.stream(settings) as stream:
        whole = stream.call("GET", "/settings")
    model = {key: value for key, value in client.model.items() if key != "name"}
    digest = hashlib.sha256(
        json.dumps([CACHE_VERSION, model, whole, batch_size], sort_keys=True).encode()
    )
    for stage in stages:
        digest.update(repr((stage.settings, stage.scored, len(stage.frames))).encode())
        for frame in stage.frames:
            digest.update(frame.read() + repr(frame.truth).encode())
    path = cache_folder() / "gauntlet" / f"{digest.hexdigest()[:32]}.json"
    if path.exists():
        try:
            outcome = _read_outcome(path, sum(len(s.frames) for s in stages if s.scored))
        except DataError as error:
            plain_console(stderr=True).print(str(error))
        else:
            advance(sum(len(stage.frames) for stage in stages))
            return outcome
    outcome = run(client, stages, batch_size, settings, advance)
    write_whole(path, json.dumps(asdict(outcome)).encode())
    return outcome


def _read_outcome(path: Path, frames: int) -> Outcome:
    with blaming(path, "its stream is run again"):
        outcome = TypeAdapter(Outcome).validate_python(read_object(path))
        if len(outcome.errors) != frames:
            raise ValueError(f"it scores {len(outcome.errors)} of {frames} frames")
    return outcome
