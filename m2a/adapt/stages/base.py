"""What a stage may do. It overrides the hooks that it needs, and the others change nothing."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from torch import Tensor

from m2a.base_settings import CoreSettings
from m2a.frames import Frames
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.models.parameters import Weights
from m2a.stored import NOT_STORED, Stored
from m2a.tasks.base import Task


@dataclass(frozen=True)
class Stage(Stored):
    """One technique that buys accuracy around any method.

    An instance is one stream's state of it: the fields that a subclass adds are saved in snapshots,
    and a hook that changes them returns a new instance.
    """

    name: ClassVar[str]  # also the name of the setting that switches it
    Settings: ClassVar[type[CoreSettings]]
    restarts_with_guard: ClassVar[bool] = True  # when `guard` or `guard_without` is changed
    reads_features: ClassVar[bool] = False

    settings: Any = field(metadata=NOT_STORED)
    task: Task = field(metadata=NOT_STORED)

    @classmethod
    def start(cls, model: Model, settings: CoreSettings) -> Self:
        return cls(settings, model.task)

    @property
    def is_on(self) -> bool:
        """`auto` follows the guard, so that `guard: false` gives a method as it was published."""
        switch = getattr(self.settings, self.name)
        return bool(self.settings.guard if switch == "auto" else switch == "on")

    def adjust(self, weights: Weights) -> Weights:
        """The adapted model's weights for a pass."""
        return weights

    def smooth(self, output: Output) -> tuple[Tensor, Self]:
        """The logits to serve. `output.features` is filled in if the stage `reads_features`."""
        return output.logits, self

    def filter(self, frames: Frames) -> tuple[list[int], Self]:
        """The indices of the frames that are worth watching and learning from."""
        return list(range(len(frames))), self

    def compare(self, frozen: Tensor) -> Self:
        """After the frozen model has given these logits for frames to learn from."""
        return self

    def select(self, logits: Tensor, count: int) -> list[int]:
        """Which `count` frames to learn from, when not all can be. Empty leaves the choice open."""
        return []

    def thin(self, logits: Tensor) -> list[int]:
        """Which of the selected frames to keep; at least one."""
        return list(range(len(logits)))

    def anchor(self, frozen: Tensor) -> Tensor | None:
        """From the frozen model's logits, how firmly a step must keep each frame in each class."""
        return None

    def tune(self, settings: Any) -> Any:
        """The settings for a method's step."""
        return settings

    def constrain(self, weights: Tensor, before: Tensor, source: Tensor, frames: int) -> Tensor:
        """The weights to install, after a step from `before` for a batch of that many frames."""
        return weights

    def with_learning_of(self, learned: Self) -> Self:
        """For a stage that both answering and learning change, since they may run at once."""
        return self

    def without_frames(self) -> Self:
        """With nothing that shows what the camera saw, for a snapshot that holds no footage."""
        return self

    def explain(self) -> str:
        """A sentence for the operator, if the stage is doing something notable."""
        return ""
