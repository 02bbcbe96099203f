"""Which models a baseline can take."""

from typing import ClassVar

from m2a.adapt.method import Method
from m2a.errors import SettingsError
from m2a.models.model import Model
from m2a.models.vit import reads_class_token


class Baseline(Method):
    needs_classifier: ClassVar[bool] = False  # whether its rule needs one class for each frame
    needs_vit: ClassVar[bool] = False  # whether it reaches into a ViT classifier's blocks

    def check(self, name: str, model: Model) -> None:
        if (self.needs_classifier or self.needs_vit) and not model.task.one_class_per_frame:
            flag = "; --task classification serves it as one" * (model.task.gives == "tags")
            raise SettingsError(
                f"method {name} needs a classifier, and this model is for {model.task.name}{flag}"
            )
        if not model.learns:
            raise SettingsError(f"method {name} needs a model that learns; this can't")
        if self.needs_vit and not reads_class_token(model.backend.network):
            raise SettingsError(f"method {name} needs a ViT classifier that reads its class token")
