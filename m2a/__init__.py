"""Test-time adaptation: one frozen model, and streams that keep adapting to their cameras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from m2a.client import Client as Client
    from m2a.errors import M2AError as M2AError
    from m2a.media.frame import Frame as Frame
    from m2a.media.video import read_video as read_video
    from m2a.models.loading import load_model as load_model
    from m2a.models.model import Model as Model
    from m2a.results import Crossing as Crossing
    from m2a.results import Detection as Detection
    from m2a.results import Detections as Detections
    from m2a.results import Prediction as Prediction
    from m2a.results import Segmentation as Segmentation
    from m2a.results import Tagging as Tagging
    from m2a.settings import Settings as Settings
    from m2a.stream import Stream as Stream

    __version__: str

_MODULES = {
    "Client": "client",
    "M2AError": "errors",
    "Frame": "media.frame",
    "read_video": "media.video",
    "load_model": "models.loading",
    "Model": "models.model",
    "Settings": "settings",
    "Stream": "stream",
    "Crossing": "results",
    "Detection": "results",
    "Detections": "results",
    "Prediction": "results",
    "Segmentation": "results",
    "Tagging": "results",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    """Import torch on first use, so that the feeder and `m2a --help` don't wait for it."""
    if name == "__version__":
        return import_module("importlib.metadata").version("m2a")
    if name not in _MODULES:
        raise AttributeError(f"module 'm2a' has no attribute {name!r}")
    return getattr(import_module(f"m2a.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
