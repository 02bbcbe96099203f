"""REM (Han et al., 2025): drop the most attended tokens, and rank the views' entropies."""

from typing import ClassVar

from m2a.errors import SettingsError
from m2a.methods.batch import Batch
from m2a.methods.m2a import M2A, M2ASettings
from m2a.models.model import Model
from m2a.models.vit import reads_class_token
from m2a.optimizers import Tensors


class REM(M2A):
    defaults: ClassVar = {"entropy_weight": 0.0, "ranking_weight": 1.0}
    masks = False  # so it has no cheap step, which its paper lacks

    def start(self, model: Model, settings: M2ASettings) -> Tensors:
        if not reads_class_token(model.network):
            raise SettingsError(
                "method rem follows the class token's attention, so it needs a ViT classifier"
            )
        return super().start(model, settings)

    def drops_tokens(self, batch: Batch[M2ASettings]) -> bool:
        return True
