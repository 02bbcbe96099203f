"""A quicker `dataclasses.replace`, since each frame makes some thirty new values."""

import dataclasses
from functools import cache
from typing import TYPE_CHECKING

__all__ = ["replace"]

if TYPE_CHECKING:  # which then checks the fields' names and types
    from dataclasses import replace
else:

    def replace(value, /, **changes):
        names = _plain_fields(kind := type(value))
        if not (names and names >= changes.keys()):
            return dataclasses.replace(value, **changes)
        new, old = object.__new__(kind), value.__dict__
        if len(old) > len(names):  # it has cached properties, which may no longer hold
            old = {name: old[name] for name in names}
        new.__dict__.update(old, **changes)
        return new


@cache
def _plain_fields(kind: type) -> frozenset[str]:
    """None, unless making one only sets its fields."""
    is_plain = vars(kind).get("__dataclass_params__") and kind.__dataclass_params__.init  # type: ignore[attr-defined]
    names = (each.name for each in dataclasses.fields(kind))
    return frozenset(names if is_plain and not hasattr(kind, "__post_init__") else ())
