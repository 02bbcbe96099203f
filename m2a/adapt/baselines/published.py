"""Published settings that depend on the model."""

from collections.abc import Collection
from typing import Any, TypeVar

from m2a.models.model import Model
from m2a.tasks import TASKS

T = TypeVar("T")

TASK = TASKS["classification"]  # of the methods that were published for classifiers alone


def by_data_set(model: Model, *, cifar10: T, cifar100: T, imagenet: T) -> T:
    """The value for the first of those sets that has at least the model's number of classes."""
    classes = len(model.labels)
    return cifar10 if classes <= 10 else cifar100 if classes <= 100 else imagenet


def toolkit_optimizer(model: Model, given: Collection[str]) -> dict[str, Any]:
    """That of the toolkit by ROID's authors. A rate or an optimiser of one's own rules it out."""
    if "learning_rate" in given or "optimizer" in given or not model.task.one_class_per_frame:
        return {}
    adam = {"optimizer": "adam", "learning_rate": 1e-3}
    sgd = {"optimizer": "sgd", "learning_rate": 2.5e-4, "nesterov": True}
    return by_data_set(model, cifar10=adam, cifar100=adam, imagenet=sgd)


def rate_by_batch(model: Model) -> dict[str, Any]:
    """SAR's and DeYO's, for a transformer or else for a ResNet."""
    if any("Attention" in type(layer).__name__ for layer in model.backend.network.modules()):
        return {"learning_rate": 1e-3, "rate_scaling": "linear"}
    return {"learning_rate": 2.5e-4, "rate_scaling": "capped"}
