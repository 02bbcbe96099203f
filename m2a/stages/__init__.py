"""Stages: the techniques that buy accuracy around a method's step, each in a file of its own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Self

from torch import Tensor

from m2a.base_settings import CoreSettings
from m2a.models.model import Model, Output
from m2a.models.parameters import Weights
from m2a.stages.base import Stage
from m2a.stored import Record, Stored

# Stages that share a hook run in this order.
STAGES: list[type[Stage]] = [
    resolve_name("m2a.stages.contrast:ContrastStretch"),
    resolve_name("m2a.stages.batch_norm_prior:BatchNormPrior"),
    resolve_name("m2a.stages.temporal_smoothing:TemporalSmoothing"),
    resolve_name("m2a.stages.frame_filter:FrameFilter"),
    resolve_name("m2a.stages.sample_selection:SampleSelection"),
    resolve_name("m2a.stages.update_clipping:UpdateClipping"),
    resolve_name("m2a.stages.decay_to_source:DecayToSource"),
]


@dataclass(frozen=True)
class Stages(Stored):
    """One stream's stages. Each method calls the hook of its name on those that are on."""

    by_name: dict[str, Stage]
    on: tuple[str, ...]

    @classmethod
    def start(cls, model: Model, settings: CoreSettings, *, adapting: bool) -> Self:
        """A stream that isn't `adapting` is the frozen model alone, so none is on."""
        stages = {kind.name: kind.start(model, settings) for kind in STAGES}
        return cls(stages, tuple(name for name in stages if adapting and stages[name].is_on))

    def __iter__(self) -> Iterator[Stage]:
        return (self.by_name[name] for name in self.on)

    @property
    def alter_frames(self) -> bool:
        return any(stage.alters_frames for stage in self)

    def enhance(self, frames: Tensor) -> Tensor:
        for stage in self:
            frames = stage.enhance(frames)
        return frames

    def adjust(self, weights: Weights) -> Weights:
        for stage in self:
            weights = stage.adjust(weights)
        return weights

    def smooth(self, output: Output) -> tuple[Tensor, Self]:
        logits, changed = output.logits, {}
        for stage in self:
            logits, changed[stage.name] = stage.smooth(replace(output, logits=logits))
        return logits, self._with(changed)

    def filter(self, frames: Tensor) -> tuple[list[int], Self]:
        kept, changed = list(range(len(frames))), {}
        for stage in self:
            rows, changed[stage.name] = stage.filter(frames)
            if len(rows) < len(frames):
                kept, frames = [kept[row] for row in rows], frames[rows]
        return kept, self._with(changed)

    def select(self, logits: Tensor, count: int) -> list[int]:
        return next((rows for stage in self if (rows := stage.select(logits, count))), [])

    def constrain(self, weights: Tensor, before: Tensor, source: Tensor, frames: int) -> Tensor:
        for stage in self:
            weights = stage.constrain(weights, before, source, frames)
        return weights

    def observe(self, frames: Tensor) -> Self:
        return self._with({stage.name: stage.observe(frames) for stage in self})

    def reconfigure(self, fresh: Self, *, restart: bool) -> Self:
        """`fresh` has the new settings. A stage keeps its state unless it has to start again."""
        kept = {
            name: replace(stage, settings=fresh.by_name[name].settings)
            for name, stage in self.by_name.items()
            if not (stage.restarts_with_guard and (restart or name not in self.on))
        }
        return fresh._with(kept)

    def merge(self, before: Self, current: Self) -> Self:
        """These stages, but for those that answering has changed from `before` to `current`."""
        return self._with({s.name: s for s in current if s is not before.by_name[s.name]})

    def state_dict(self) -> dict[str, Any]:
        return {name: stage for name, stage in self.by_name.items() if stage.state_dict()}

    def load_state_dict(self, record: Record) -> Self:
        """A stage that is newer than the file starts afresh."""
        stored = self.state_dict().items()
        return self._with({name: record.take(name, s) for name, s in stored if record.has(name)})

    def _with(self, changed: dict[str, Stage]) -> Self:
        return replace(self, by_name=self.by_name | changed)
