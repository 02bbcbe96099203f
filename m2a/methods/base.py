"""What a method must provide."""

from typing import Any, ClassVar

from torch import Tensor

from m2a import optimizers
from m2a.base_settings import CoreSettings
from m2a.methods.batch import Batch
from m2a.models.model import Model
from m2a.models.parameters import ALL_GROUPS, EARLY_NORMS, NORM_GROUPS, Forward, ParameterGroups
from m2a.optimizers import Tensors
from m2a.runtime.passes import Work


class Method:
    """A way to adapt. It owns its settings and its named tensors; the stream only carries them.

    `tensors["weights"]` holds the groups of `parameters`, packed end to end.
    """

    Settings: ClassVar[type[CoreSettings]] = CoreSettings  # a subclass adds the method's own
    defaults: ClassVar[dict[str, Any]] = {}  # for shared settings, where its paper has others
    losses: ClassVar[tuple[str, ...]] = ("total",)  # the names that its step reports
    adapts: ClassVar[bool] = True
    needs_classifier: ClassVar[bool] = False  # whether its rule needs one class for each frame
    masks: ClassVar[bool] = False  # whether it takes `Batch.gradient` of masked images
    trains_whole_model: ClassVar[bool] = False
    forward: Forward | None = None  # how the network takes parameters that the method adds

    def parameters(self, model: Model, settings: Any) -> ParameterGroups:
        """The groups that it trains, with their starting values."""
        if self.trains_whole_model:
            return model.parameter_groups(*ALL_GROUPS)
        return model.parameter_groups(*(NORM_GROUPS if settings.layers == "all" else [EARLY_NORMS]))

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

    @property
    def segments(self) -> bool:
        """`needs_classifier`, as the first release put it."""
        return not self.needs_classifier
