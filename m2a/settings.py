"""A stream's settings: the core's, each stage's and each method's, as one flat pydantic dataclass.

The server's flags, the request schema and the options page are all derived from it.
"""

from dataclasses import dataclass, fields
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import pydantic

from m2a.base_settings import CoreSettings, GuardPart, setting
from m2a.errors import SettingsError
from m2a.images.roi import FORM as ROI_FORM
from m2a.masks import Family
from m2a.methods import METHODS
from m2a.stages import STAGES

__all__ = ["SETTINGS", "Family", "GuardPart", "MethodName", "Settings", "allowed_values"]

_OWNERS: list[Any] = [*STAGES, *METHODS.values()]
_GROUPS = dict.fromkeys(owner.Settings for owner in _OWNERS if owner.Settings is not CoreSettings)

if TYPE_CHECKING:  # a type checker can't follow the registries
    from m2a.methods.m2a import M2ASettings as _Parts

    MethodName = str
else:
    MethodName = Literal[tuple(METHODS)]
    # Reversed, since a dataclass lists the fields of its last base first.
    _Parts = type("Parts", tuple(reversed(_GROUPS)), {})


@dataclass(frozen=True, kw_only=True)
class _MethodChoice:
    method: MethodName = setting("m2a", "how to adapt; `source` is the frozen model")


@pydantic.dataclasses.dataclass(frozen=True, kw_only=True, config={"extra": "forbid"})
class _Validated(_Parts, _MethodChoice):
    pass


@dataclass(frozen=True, kw_only=True, init=False)
class Settings(_Validated):
    """How one stream adapts. The defaults are those of M2A's authors."""

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise SettingsError(_explain(error)) from None


SETTINGS = {setting.name: setting for setting in fields(Settings)}


def allowed_values(name: str) -> str:
    """What a setting may be, in words."""
    schema = _json_schema()["properties"][name]
    return ", or ".join(map(_in_words, schema.get("anyOf", [schema])))


@cache
def _json_schema() -> dict[str, Any]:
    return pydantic.TypeAdapter(Settings).json_schema()


def _in_words(schema: dict[str, Any]) -> str:
    match schema:
        case {"const": word}:
            return str(word)
        case {"enum": words}:
            return "one of " + ", ".join(words)
        case {"type": "null"}:
            return "null"
        case {"type": "array", "maxItems": 4}:
            return ROI_FORM
        case {"minimum": least, "maximum": most}:
            kind = "a whole number" if schema["type"] == "integer" else "a number"
            return f"{kind} from {least} to {most}"
    return "true or false" if schema["type"] == "boolean" else f"a {schema['type']}"


def _explain(error: pydantic.ValidationError) -> str:
    problem = error.errors()[0]
    if not problem["loc"] or problem["type"] == "value_error":  # a rule with words of its own
        return problem["msg"].removeprefix("Value error, ")
    if (name := str(problem["loc"][0])) not in SETTINGS:
        return f"unknown setting {name!r}; there are {', '.join(SETTINGS)}"
    return f"{name} must be {allowed_values(name)}, not {problem['input']!r}"
