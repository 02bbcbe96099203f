"""What a stream has learned for the looks that its camera doesn't have just now."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import Tensor

from m2a.equaliser.equaliser import CleanLook
from m2a.equaliser.spectra import NO_SPECTRUM
from m2a.state.camera import LOOKS
from m2a.state.monitor import NO_COUNTS
from m2a.stored import NOT_STORED, Record, Stored


@dataclass(frozen=True)
class Look(Stored):
    weights: Tensor  # empty if the method's can't be swapped
    statistics: Tensor
    baseline: tuple[float, ...] = NO_COUNTS
    baseline_spectrum: tuple[float, ...] = NO_SPECTRUM
    clean: CleanLook = CleanLook()


@dataclass(frozen=True)
class Looks(Stored):
    fresh: Look = field(metadata=NOT_STORED)
    by_name: dict[str, Look] = field(default_factory=dict)

    def state_dict(self) -> dict[str, Any]:
        return dict(self.by_name)

    def load_state_dict(self, record: Record) -> Self:
        stored = {name: record.take(name, self.fresh) for name in LOOKS if record.has(name)}
        return replace(self, by_name=stored)
