"""The adaptation methods, by name."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pkgutil import resolve_name
from typing import Any, TypeVar

from m2a.methods.base import Method

S = TypeVar("S", bound=Any)

METHODS: dict[str, Method] = {
    "m2a": resolve_name("m2a.methods.m2a:M2A")(),
    "source": resolve_name("m2a.methods.source:Source")(),
    "pseudo-label": resolve_name("m2a.methods.baselines.pseudo_label:PseudoLabel")(),
    "tent": resolve_name("m2a.methods.baselines.tent:Tent")(),
    "sar": resolve_name("m2a.methods.baselines.sar:SAR")(),
    "deyo": resolve_name("m2a.methods.baselines.deyo:DeYO")(),
    "roid": resolve_name("m2a.methods.baselines.roid:ROID")(),
    "rem": resolve_name("m2a.methods.baselines.rem:REM")(),
    "rdumb": resolve_name("m2a.methods.baselines.rdumb:RDumb")(),
    "cotta": resolve_name("m2a.methods.baselines.cotta:CoTTA")(),
    "rotta": resolve_name("m2a.methods.baselines.rotta:RoTTA")(),
}
# Each class can be imported from here, as in `from m2a.methods import Tent`.
globals().update({type(method).__name__: type(method) for method in METHODS.values()})


def change_settings(settings: S, changes: Mapping[str, Any]) -> S:
    """Apply changes. A new method brings its own defaults, for whatever the changes leave open."""
    method = replace(settings, method=changes.get("method", settings.method)).method
    if method != settings.method:
        overridden = METHODS[settings.method].defaults
        usual = {each.name: each.default for each in fields(settings) if each.name in overridden}
        changes = {**usual, **METHODS[method].defaults, **changes}
    return replace(settings, **changes)
