"""One stream, three ways. The results that don't depend on the guard are kept."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from evaluation.client import AS_PUBLISHED, Server, play
from evaluation.footage import Stage
from evaluation.results import write_json
from evaluation.scoring import scorer_for
from m2a.data.files import note_once
from m2a.files import cache_folder

OVERALL_POINTS = 1  # above the frozen model, that a guarded stream may be
QUARTER_POINTS = 3
CACHE_VERSION = 2


@dataclass(frozen=True)
class Outcome:
    errors: list[float]  # of each scored frame: 0 or 100, its wrong pixels in %, or in boxes
    served_frozen: float  # in percent of the scored frames
    trouble: float = 0  # the same, of those after which the status was trouble
    scores: dict[str, float] = field(default_factory=dict)  # mean recall by class, or AP and AP50

    @property
    def error(self) -> float:
        return float(np.mean(self.errors))

    def worst_quarter(self, frozen: "Outcome") -> float:
        """The most points by which a quarter of the stream is above the frozen model."""
        gaps = np.subtract(self.errors, frozen.errors)
        return max(float(quarter.mean()) for quarter in np.array_split(gaps, min(4, len(gaps))))


@dataclass(frozen=True)
class Runner:
    client: Server
    advance: Callable[[int], None]  # the progress, by so many frames

    def compare(self, stages: list[Stage], size: int, settings: dict[str, Any]) -> dict[str, Any]:
        scored = [frame for stage in stages if stage.scored for frame in stage.frames]
        unguarded = AS_PUBLISHED | {"method": "m2a", "seed": settings["seed"]}
        frozen = self._cached([Stage("", scored)], 16, {"method": "source"})
        plain = self._cached(stages, size, unguarded) if self.client.model["learns"] else frozen
        guarded = self._run(stages, size, settings)
        overall, worst = guarded.error - frozen.error, guarded.worst_quarter(frozen)
        holds = round(overall, 6) <= OVERALL_POINTS and round(worst, 6) <= QUARTER_POINTS
        if "ap" in guarded.scores:
            holds = guarded.scores["ap"] >= frozen.scores["ap"] - OVERALL_POINTS
        runs = {"frozen": frozen, "plain": plain, "guarded": guarded}
        return {
            "frames": len(scored),
            "frozen": frozen.error,
            "plain": plain.error,
            "guarded": guarded.error,
            "worst_quarter": worst,
            "served_frozen": guarded.served_frozen,
            "trouble": guarded.trouble,
            **{f"{name}_{key}": x for name, run in runs.items() for key, x in run.scores.items()},
            "holds": holds,
        }

    def _run(self, stages: Sequence[Stage], size: int, settings: Mapping[str, Any]) -> Outcome:
        errors, served_frozen, trouble = list[float](), 0, 0
        scorer = scorer_for(self.client.model)
        scorer.frames = [frame for stage in stages if stage.scored for frame in stage.frames]
        with self.client.new_stream(settings) as stream:
            for batch in play(stream, scorer, stages, size):
                if batch.stage.scored:
                    errors += [answer.error for answer in batch.answers]
                    served_frozen += len(batch.answers) * (batch.served_by == "source")
                    trouble += len(batch.answers) * batch.trouble
                    for answer in batch.answers:
                        scorer.add(answer)
                self.advance(len(batch.answers))
        figures = scorer.figures()
        scores: dict[str, float] = {
            name: figures[name] for name in ("ap", "ap50") if name in figures
        }
        if recalls := figures.get("class_recall"):
            scores["recall"] = float(np.mean(list(recalls.values())))
        return Outcome(
            errors, 100 * served_frozen / len(errors), 100 * trouble / len(errors), scores
        )

    def _cached(self, stages: Sequence[Stage], size: int, settings: Mapping[str, Any]) -> Outcome:
        """Found again by all that decides it: the model, the settings, and each frame and truth."""
        whole = self.client.try_out(settings)["settings"]
        model = {key: value for key, value in self.client.model.items() if key != "name"}
        digest = hashlib.sha256(
            json.dumps([CACHE_VERSION, model, whole, size], sort_keys=True).encode()
        )
        for stage in stages:
            digest.update(
                repr((stage.settings, stage.scored, stage.reset, len(stage.frames))).encode()
            )
            for frame in stage.frames:
                digest.update(frame.read() + repr(frame.truth).encode())
        if (path := cache_folder() / "gauntlet" / f"{digest.hexdigest()[:32]}.json").exists():
            with suppress(ValueError):
                outcome = TypeAdapter(Outcome).validate_json(path.read_bytes())
                if len(outcome.errors) == sum(len(s.frames) for s in stages if s.scored):
                    self.advance(sum(len(stage.frames) for stage in stages))
                    return outcome
            note_once(f"{path} is damaged; its stream is run again")
        outcome = self._run(stages, size, settings)
        write_json(path, asdict(outcome))
        return outcome
