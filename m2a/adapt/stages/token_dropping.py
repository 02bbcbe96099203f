"""Masking a ViT's frames by leaving tokens out, which paints no edges into them and costs less."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from m2a.adapt.stages.base import Stage
from m2a.base_settings import CoreSettings, switch
from m2a.models.model import Model
from m2a.models.vit import reads_class_token
from m2a.stored import NOT_STORED


@dataclass(frozen=True)
class TokenDropping(Stage):
    name = "token_dropping"
    Settings = switch(name, "on a ViT classifier, learn with `token` views in place of `patch`")

    fits_model: bool = field(metadata=NOT_STORED)

    @classmethod
    def start(cls, model: Model, settings: CoreSettings) -> Self:
        return cls(settings, model.task, reads_class_token(model.backend.network))

    @property
    def is_on(self) -> bool:
        return self.fits_model and super().is_on

    def tune(self, settings: Any) -> Any:
        return replace(settings, family="token") if settings.family == "patch" else settings
