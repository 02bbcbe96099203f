"""What a method must provide."""

from typing import Any, ClassVar

from torch import Tensor

from m2a.methods.batch import Batch
from m2a.models.model import Model
from m2a.optimizers import Tensors, at_rest
from m2a.passes import Work
from m2a.settings import Settings


class Method:
    """A way to adapt. It owns named tensors; the stream and the snapshot only carry them."""

    defaults: ClassVar[dict[str, Any]] = {}  # where they differ from `Settings`' own
    losses: ClassVar[tuple[str, ...]] = ("total",)  # the names that its step reports
    adapts: ClassVar[bool] = True
    segments: ClassVar[bool] = True  # whether its rule holds pixel by pixel
    masks: ClassVar[bool] = False  # whether it takes `Batch.gradient` of masked images
    trains_whole_model: ClassVar[bool] = False

    def start(self, model: Model, settings: Settings) -> Tensors:
        if self.trains_whole_model:
            return at_rest(model.whole_source, settings)
        trained = model.norms.early if settings.layers == "early" else None
        return at_rest(model.source.values[:trained], settings)

    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        """New tensors after one gradient step. The old ones stay as they are."""
        raise NotImplementedError

    def cost(self, settings: Settings) -> int:
        """The most passes, forward and backward, that a step takes for a frame."""
        return 2

    def weights(self, tensors: Tensors) -> Tensor:
        """The values that answer."""
        return tensors["weights"]

    def corrected(self, logits: Tensor) -> Tensor:
        """The answer to a batch, given the model's logits."""
        return logits

    def without_frames(self, tensors: Tensors) -> Tensors:
        """The tensors without any footage that they hold."""
        return tensors
