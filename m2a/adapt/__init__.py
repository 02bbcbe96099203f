"""Adapting without labels: M2A, the stages around its step, and the methods it is compared with."""

from pkgutil import resolve_name

from m2a.adapt.baselines import BASELINES
from m2a.adapt.method import Method
from m2a.errors import SettingsError
from m2a.models.model import Model

METHODS: dict[str, Method] = {
    "m2a": resolve_name("m2a.adapt.m2a:M2A")(),
    "source": resolve_name("m2a.adapt.method:Source")(),
    **BASELINES,
}


def refused_methods(model: Model) -> dict[str, str]:
    """The methods that can't adapt this model, each with the reason."""
    refused = {}
    for name, method in METHODS.items():
        try:
            method.check(name, model)
        except SettingsError as error:
            refused[name] = str(error)
    return refused
