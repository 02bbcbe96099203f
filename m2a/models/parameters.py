"""A model's trainable parameters in named groups, and what a stream hands over for one pass."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor, nn

from m2a.errors import SnapshotError
from m2a.stored import Record, Stored

# The groups that every model has. A method may add its own, such as prompts.
EARLY_NORMS = "early_norms"  # the scales and shifts that M2A trains
LATE_NORMS = "late_norms"
OTHER_WEIGHTS = "other_weights"
NORM_GROUPS = (EARLY_NORMS, LATE_NORMS)
ALL_GROUPS = (*NORM_GROUPS, OTHER_WEIGHTS)
FOLDED_NORMS = "folded_norms"  # both groups of norms, with BatchNorm's statistics worked in

Parameters = Mapping[str, Tensor]
Forward = Callable[[nn.Module, Tensor, Parameters], Tensor]  # from normalised images to logits


@dataclass(frozen=True)
class Weights:
    """A group that isn't among the parameters keeps the frozen model's values."""

    parameters: Parameters  # a group of norms is (values,), or (rows, values) in a merged pass
    statistics: Tensor | None = None  # BatchNorm's means and variances; None takes the batch's own
    prior_frames: int = 0  # the source's statistics count as this many frames beside the batch's
    forward: Forward | None = None  # for a method that has parameters of its own
    enlargement: float = 1.0  # of small frames, as in `Preprocessing.normalise`
    own_shape: bool = False  # whether a letterbox is padded no more than the network needs
    for_learning: bool = False  # then torch runs them, since a method may reach into the network

    @property
    def values(self) -> Tensor:
        """All groups, end to end."""
        return torch.cat([group.flatten() for group in self.parameters.values()])


@dataclass(frozen=True)
class ParameterGroups(Stored):
    """The groups that a stream trains.

    The stream keeps them packed end to end in one tensor. So an optimiser or a stage updates all of
    them in a few operations, whichever groups they are.
    """

    shapes: dict[str, tuple[int, ...]]
    source: Tensor  # their values before any adaptation, packed

    @classmethod
    def of(cls, parameters: Parameters) -> Self:
        shapes = {name: tuple(group.shape) for name, group in parameters.items()}
        return cls(shapes, Weights(parameters).values)

    def pack(self, parameters: Parameters) -> Tensor:
        return torch.cat([parameters[name].flatten() for name in self.shapes])

    def unpack(self, packed: Tensor) -> Parameters:
        """Each group as a view of the packed tensor."""
        if [packed.shape] == list(self.shapes.values()):
            return dict.fromkeys(self.shapes, packed)
        parts = iter(packed.split([math.prod(shape) for shape in self.shapes.values()]))
        return {name: next(parts).view(shape) for name, shape in self.shapes.items()}

    def span(self, *names: str) -> slice:
        """Where neighbouring groups lie in the packed tensor."""
        ends = dict(zip(self.shapes, accumulate(map(math.prod, self.shapes.values())), strict=True))
        return slice(ends[names[0]] - math.prod(self.shapes[names[0]]), ends[names[-1]])

    def state_dict(self) -> dict[str, Any]:
        return self.shapes

    def load_state_dict(self, record: Record) -> Self:
        for name, shape in self.shapes.items():
            if record.take(name, shape) != shape:
                raise SnapshotError(f"the snapshot's group {name} must have the shape {shape}")
        return self
