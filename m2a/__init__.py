"""Test-time adaptation: one frozen model, and streams that keep adapting to their cameras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from m2a.errors import M2AError

if TYPE_CHECKING:
    from m2a.models.loading import load_model
    from m2a.models.model import Model
    from m2a.settings import Settings
    from m2a.stream import Stream

    __version__: str

__all__ = ["M2AError", "Model", "Settings", "Stream", "load_model"]

_NEED_TORCH = {
    "load_model": "models.loading",
    "Model": "models.model",
    "Settings": "settings",
    "Stream": "stream",
}


def __getattr__(name: str) -> Any:
    """Import torch on first use, so that the feeder and `m2a --help` don't wait for it."""
    if name == "__version__":
        return import_module("importlib.metadata").version("m2a")
    if name not in _NEED_TORCH:
        raise AttributeError(f"module 'm2a' has no attribute {name!r}")
    return getattr(import_module(f"m2a.{_NEED_TORCH[name]}"), name)
