"""Stages: the techniques that buy accuracy around a method's step, each in a file of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Self

from torch import Tensor

from m2a.adapt.stages.base import Stage
from m2a.base_settings import CoreSettings
from m2a.frames import Frames, evenly_spaced
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.models.parameters import Weights
from m2a.stored import Record, Stored
from m2a.values import replace

# Stages that share a hook run in this order.
STAGES: list[type[Stage]] = [
    resolve_name("m2a.adapt.stages.batch_norm_prior:BatchNormPrior"),
    resolve_name("m2a.adapt.stages.temporal_smoothing:TemporalSmoothing"),
    resolve_name("m2a.adapt.stages.frame_filter:FrameFilter"),
    resolve_name("m2a.adapt.stages.sample_selection:SampleSelection"),
    resolve_name("m2a.adapt.stages.token_dropping:TokenDropping"),
    resolve_name("m2a.adapt.stages.update_clipping:UpdateClipping"),
    resolve_name("m2a.adapt.stages.class_balance:ClassBalance"),
    resolve_name("m2a.adapt.stages.decay_to_source:DecayToSource"),
]


@dataclass(frozen=True)
class Stages(Stored):
    """One stream's stages. Each method calls the hook of its name on those that are on."""

    by_name: dict[str, Stage]
    adapting: bool  # if not, the stream is the frozen model alone, so no stage is on

    @classmethod
    def start(cls, model: Model, settings: CoreSettings, *, adapting: bool) -> Self:
        return cls({kind.name: kind.start(model, settings) for kind in STAGES}, adapting)

    @cached_property
    def on(self) -> tuple[str, ...]:
        return tuple(name for name, stage in self.by_name.items() if self.adapting and stage.is_on)

    def __iter__(self) -> Iterator[Stage]:
        return map(self.by_name.__getitem__, self.on)

    def adjust(self, weights: Weights) -> Weights:
        for stage in self:
            weights = stage.adjust(weights)
        return weights

    def smooth(self, output: Output) -> tuple[Tensor, Self]:
        changed = {}
        for stage in self:
            logits, changed[stage.name] = stage.smooth(output)
            output = output if logits is output.logits else replace(output, logits=logits)
        return output.logits, self._with(changed)

    def filter(self, frames: Frames) -> tuple[list[int], Self]:
        kept, changed = list(range(len(frames))), {}
        for stage in self:
            rows, changed[stage.name] = stage.filter(frames)
            if len(rows) < len(kept):
                kept, frames = [kept[row] for row in rows], frames[rows]
        return kept, self._with(changed)

    def compare(self, frozen: Tensor) -> Self:
        return self._with({stage.name: stage.compare(frozen) for stage in self})

    def select(self, logits: Tensor, count: int) -> list[int]:
        rows = list(range(len(logits)))
        if count < len(logits):
            chosen = (rows for stage in self if (rows := stage.select(logits, count)))
            rows = next(chosen, evenly_spaced(count, len(logits)))
        for stage in self:
            rows = [rows[place] for place in stage.thin(logits[rows])]
        return rows

    def anchor(self, frozen: Tensor) -> Tensor | None:
        return next((each for stage in self if (each := stage.anchor(frozen)) is not None), None)

    def tune(self, settings: Any) -> Any:
        for stage in self:
            settings = stage.tune(settings)
        return settings

    def constrain(self, weights: Tensor, before: Tensor, source: Tensor, frames: int) -> Tensor:
        for stage in self:
            weights = stage.constrain(weights, before, source, frames)
        return weights

    def reconfigure(self, fresh: Self, *, restart: bool) -> Self:
        """`fresh` has the new settings. A stage keeps its state unless it has to start again."""
        kept = {
            name: replace(stage, settings=fresh.by_name[name].settings)
            for name, stage in self.by_name.items()
            if not (stage.restarts_with_guard and (restart or name not in self.on))
        }
        return fresh._with(kept)

    def merge(self, before: Self, current: Self) -> Self:
        """These stages, joined with those that answering changed from `before` to `current`."""
        changed = (stage for stage in current if stage is not before.by_name[stage.name])
        return self._with({s.name: s.with_learning_of(self.by_name[s.name]) for s in changed})

    def without_frames(self) -> Self:
        """Those that are off too, since they are stored as well."""
        return self._with({name: stage.without_frames() for name, stage in self.by_name.items()})

    def state_dict(self) -> dict[str, Any]:
        return {name: stage for name, stage in self.by_name.items() if stage.state_dict()}

    def load_state_dict(self, record: Record) -> Self:
        """A stage that is newer than the file starts afresh."""
        return self._with({n: record.take(n, s) for n, s in self.by_name.items() if record.has(n)})

    def _with(self, changed: dict[str, Stage]) -> Self:
        new = replace(self, by_name=self.by_name | changed)
        if all(stage.settings is self.by_name[name].settings for name, stage in changed.items()):
            vars(new)["on"] = self.on
        return new
