"""One stream under one set of settings, with the results that don't depend on the guard kept."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from evaluation.client import Client
from evaluation.corruptions import cache_folder
from evaluation.play import play
from evaluation.protocols import Stage
from evaluation.results import write_json
from evaluation.scoring import scorer_for
from m2a.data.files import note_once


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


@dataclass(frozen=True)
class Runner:
    client: Client
    advance: Callable[[int], None]  # the progress, by so many frames

    def run(self, stages: Sequence[Stage], batch_size: int, settings: Mapping[str, Any]) -> Outcome:
        errors, served_frozen = list[float](), 0
        with self.client.stream(settings) as stream:
            for batch in play(stream, scorer_for(self.client.model), stages, batch_size):
                if batch.stage.scored:
                    errors += [answer.error for answer in batch.answers]
                    served_frozen += len(batch.answers) * (batch.served_by == "source")
                self.advance(len(batch.answers))
        return Outcome(errors, 100 * served_frozen / len(errors))

    def cached(
        self, stages: Sequence[Stage], batch_size: int, settings: Mapping[str, Any]
    ) -> Outcome:
        """Found again by all that decides it: the model, the settings, and each frame and truth."""
        whole = self.client.try_out(settings)["settings"]
        model = {key: value for key, value in self.client.model.items() if key != "name"}
        digest = hashlib.sha256(json.dumps([model, whole, batch_size], sort_keys=True).encode())
        for stage in stages:
            digest.update(repr((stage.settings, stage.scored, len(stage.frames))).encode())
            for frame in stage.frames:
                digest.update(frame.read() + repr(frame.truth).encode())
        path = cache_folder() / "gauntlet" / f"{digest.hexdigest()[:32]}.json"
        if outcome := _read(path, sum(len(stage.frames) for stage in stages if stage.scored)):
            self.advance(sum(len(stage.frames) for stage in stages))
            return outcome
        outcome = self.run(stages, batch_size, settings)
        write_json(path, asdict(outcome))
        return outcome


def _read(path: Path, frames: int) -> Outcome | None:
    if path.exists():
        with suppress(ValueError):
            outcome = TypeAdapter(Outcome).validate_json(path.read_bytes())
            if len(outcome.errors) == frames:
                return outcome
        note_once(f"{path} is damaged; its stream is run again")
    return None
