"""What a method must provide."""

from collections.abc import Collection
from typing import Any, ClassVar

from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings
from m2a.models.model import Model
from m2a.models.parameters import (
    ALL_GROUPS,
    EARLY_NORMS,
    NORM_GROUPS,
    Forward,
    ParameterGroups,
    Parameters,
)
from m2a.models.passes import Work


class Method:
    """A way to adapt. It owns its settings and its named tensors; the stream only carries them.

    `tensors["weights"]` holds the groups of `parameters`, packed end to end.
    """

    Settings: ClassVar[type[CoreSettings]] = CoreSettings  # a subclass adds the method's own
    defaults: ClassVar[dict[str, Any]] = {}  # for shared settings, where its paper has others
    losses: ClassVar[tuple[str, ...]] = ("total",)  # the names that its step reports
    adapts: ClassVar[bool] = True
    descends: ClassVar[bool] = True  # whether its weights move by small steps, which stages limit
    masks: ClassVar[bool] = False  # whether it takes `Batch.gradient` of masked images
    trains_norms: ClassVar[bool] = True
    trains_whole_model: ClassVar[bool] = False
    forward: Forward | None = None  # how the network takes parameters that the method adds

    def check(self, name: str, model: Model) -> None:
        """Raise a `SettingsError` if it can't adapt this model."""

    def defaults_for(self, model: Model, given: Collection[str]) -> dict[str, Any]:
        """`defaults`, where they depend on the model. `given` names what the user has set."""
        return self.defaults

    def added_parameters(self, model: Model) -> Parameters:
        """Groups of its own, such as prompts. They must start the same each time."""
        return {}

    def parameters(self, model: Model, settings: Any) -> ParameterGroups:
        """The groups that it trains, with their starting values."""
        norms = NORM_GROUPS if settings.layers == "all" else (EARLY_NORMS,)
        names = ALL_GROUPS if self.trains_whole_model else norms if self.trains_norms else ()
        added = type(self).added_parameters
        if (key := (names, added)) not in model.groups:  # streams share them, as they may be large
            groups = {name: model.backend.parameters(name) for name in names}
            groups |= {name: each.to(model.device) for name, each in added(self, model).items()}
            model.groups[key] = ParameterGroups.of(groups)
        return model.groups[key]

    def forward_for(self, settings: Any, tensors: Tensors) -> Forward | None:
        """`forward`, where it depends on more than the parameters."""
        return self.forward

    def start(self, model: Model, settings: Any) -> Tensors:
        return optimizers.init_state(self.parameters(model, settings).source, settings)

    def step(self, tensors: Tensors, batch: Batch[Any]) -> Work[Tensors]:
        """New tensors after one gradient step. The old ones stay as they are."""
        raise NotImplementedError

    def reset(self, batch: Batch[Any]) -> Tensors:
        """What a step returns to start again from the source. No stage limits that."""
        batch.was_reset = True
        return self.start(batch.model, batch.settings)

    def cost(self, settings: Any) -> int:
        """The most passes, forward and backward, that a step takes for a frame."""
        return 2

    def step_rows(self, settings: Any, frames: int) -> int:
        """How many images a step holds at once for their gradient, if its batch can't be sliced."""
        return frames

    def weights(self, tensors: Tensors) -> Tensor:
        """The values that answer."""
        return tensors["weights"]

    def corrected(self, logits: Tensor) -> Tensor:
        """The answer to a batch, given the model's logits."""
        return logits

    def without_frames(self, tensors: Tensors) -> Tensors:
        """The tensors without any footage that they hold."""
        return tensors


class Source(Method):
    """The frozen model, as the method that every other is measured against."""

    adapts = False
