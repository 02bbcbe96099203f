"""The methods, by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from m2a.errors import SettingsError
from m2a.methods.base import Method
from m2a.methods.m2a import M2A
from m2a.methods.rivals.cotta import CoTTA
from m2a.methods.rivals.deyo import DeYO
from m2a.methods.rivals.pseudo_label import PseudoLabel
from m2a.methods.rivals.rdumb import RDumb
from m2a.methods.rivals.rem import REM
from m2a.methods.rivals.roid import ROID
from m2a.methods.rivals.rotta import RoTTA
from m2a.methods.rivals.sar import SAR
from m2a.methods.rivals.tent import Tent
from m2a.methods.source import Source
from m2a.settings import SETTINGS, MethodName, Settings

METHODS: dict[MethodName, Method] = {
    "m2a": M2A(),
    "source": Source(),
    "pseudo-label": PseudoLabel(),
    "tent": Tent(),
    "sar": SAR(),
    "deyo": DeYO(),
    "roid": ROID(),
    "rem": REM(),
    "rdumb": RDumb(),
    "cotta": CoTTA(),
    "rotta": RoTTA(),
}


def change_settings(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Apply changes. A new method brings its own defaults, for whatever the changes leave open."""
    if unknown := sorted(changes.keys() - SETTINGS.keys()):
        raise SettingsError(f"unknown setting {unknown[0]!r}; there are {', '.join(SETTINGS)}")
    method = replace(settings, method=changes.get("method", settings.method)).method
    if method == settings.method:
        return replace(settings, **changes)
    usual = {name: SETTINGS[name].default for name in METHODS[settings.method].defaults}
    return replace(settings, **{**usual, **METHODS[method].defaults, **changes})
