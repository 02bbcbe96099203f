"""What a backend must provide, and the passes that it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from m2a.models.hardware import copies_without_blocking, to_host
from m2a.models.parameters import NORM_GROUPS, Parameters, Weights
from m2a.models.preprocessing import Preprocessing

NOTHING = torch.empty(0)

# A method's own way from all views to their logits, for views that depend on one another.
Route = Callable[[nn.Module, Sequence[Tensor]], Sequence[Tensor]]


@dataclass(frozen=True)
class Output:
    logits: Tensor  # fp32; the model's task says what they mean
    features: Tensor | None = None  # what the network's head was given

    def __getitem__(self, rows: list[int]) -> "Output":
        return Output(self.logits[rows], None if self.features is None else self.features[rows])

    def cpu(self) -> "Output":
        if self.logits.device == NOTHING.device:
            return self
        if self.features is None:
            return Output(self.logits.cpu())
        return Output(*to_host(self.logits, self.features))


@dataclass(frozen=True)
class Pass:
    views: Sequence[Tensor]  # each (frames, 3, height, width), from `normalise` or `for_answer`
    weights: Weights
    loss: Callable[[Sequence[Tensor]], Tensor] | None = None  # of the views' logits
    route: Route | None = None
    backend: "Backend | None" = None  # if it is for the classifier behind a detector

    @property
    def rows(self) -> int:
        return sum([view.shape[0] for view in self.views])


@dataclass(frozen=True)
class Outcome:
    logits: Sequence[Tensor]  # one for each view
    features: Tensor | None  # the first view's
    statistics: Tensor  # BatchNorm's, in the first view
    gradient: Parameters  # of the loss, for each group of the pass's parameters


class Backend(ABC):
    """The defaults are those of a runtime that only answers, with the weights of its file."""

    preprocessing: Preprocessing
    fingerprints: Sequence[str]  # of its weights: today's, then any that older snapshots may have
    weight_bytes: int
    runtime: str  # that computes its answers
    device = torch.device("cpu")  # of its tensors
    gpu: str | None = None  # that another runtime computes on
    precision = "fp32"
    least_rows = 1  # that a pass pays for, however few it has
    has_own_threads = False  # and not torch's
    gives_gradients = False
    merges_streams = False  # whether each row of a pass may have its own stream's parameters
    can_enlarge = False  # whether frames that keep their aspect may be taken at a smaller size
    source = Weights(dict.fromkeys(NORM_GROUPS, NOTHING), NOTHING)  # what a stream starts from
    source_statistics = NOTHING  # BatchNorm's
    network: Any = None  # torch's, for the methods that reach into it

    @abstractmethod
    def forward(self, images: Tensor, weights: Weights) -> tuple[Output, Tensor]:
        """One batch, as a pure function. It also returns the BatchNorm statistics that it used."""

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        return [self._run_alone(each) for each in passes]

    def prepare_to_serve(self, *, beside_decoders: bool) -> None:
        """Do now what it would else leave to a first frame."""
        return

    def normalise(
        self, pixels: Tensor, aspect: float | None = None, enlargement: float = 1.0
    ) -> Tensor:
        """From uint8 frames to what `forward` takes."""
        if copies_without_blocking(self.device):
            pixels = pixels.pin_memory().to(self.device, non_blocking=True)
        return self.preprocessing.normalise(pixels.to(self.device), aspect, enlargement)

    def for_answer(self, pixels: Tensor, aspect: float | None, enlargement: float) -> Tensor:
        """What a pass without a gradient takes."""
        return self.normalise(pixels, aspect, enlargement)

    def parameters(self, group: str) -> Tensor:
        """The frozen model's values."""
        return self.source.parameters[group]

    def _run_alone(self, job: Pass) -> Outcome:
        """One view at a time, so that each has BatchNorm statistics of its own."""
        outputs, statistics = zip(*(self.forward(v, job.weights) for v in job.views), strict=True)
        return Outcome([each.logits for each in outputs], outputs[0].features, statistics[0], {})
