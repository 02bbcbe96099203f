"""A stream's settings. It keeps only what its user chose, and the rest is resolved.

So a better default reaches old streams. The core's, each stage's and each method's settings make
one flat dataclass, from which the flags, the request's schema and the options page are derived.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, fields
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Self

import pydantic

from m2a.adapt import METHODS
from m2a.adapt.baselines import BASELINES
from m2a.adapt.stages import STAGES
from m2a.base_settings import MOST_OWN_CLASSES, CoreSettings, setting
from m2a.data.labels import label_key, match_labels
from m2a.errors import DataError, SettingsError
from m2a.media import polygons, roi
from m2a.models.model import Model
from m2a.naming.names import NOTHING
from m2a.results import Reporting
from m2a.teaching.classes import checked_classes

RESTARTING = ("method", "layers", "optimizer")  # these shape the method's tensors
MOST_BYTES = 32 << 10  # of the choices, which must fit the part of a save that a list reads
FOR_DETECTORS = ("classes", "class_thresholds", "ignore", "lines", "zones")
# What a classifier takes from its detector's settings.
FOR_CLASSIFIER = ("guard", "budget", "min_batch", "seed", "family", "enhance", "teaching")
CLASSIFIER_BUDGET = 0.05  # full steps would cost five times what its crops do, for little
FORMS = {
    "own_classes": f"a list of at most {MOST_OWN_CLASSES} names",
    "roi": f"{roi.FORM}, or null",
    "classes": "a list of one or more class names, or null",
    "class_thresholds": 'a number from 0 to 1 by class name, such as {"person": 0.6}',
    **polygons.FORMS,
}

_OWNERS: list[Any] = [*STAGES, *METHODS.values()]
_GROUPS = dict.fromkeys(owner.Settings for owner in _OWNERS if owner.Settings is not CoreSettings)

if TYPE_CHECKING:  # a type checker can't follow the registries
    from m2a.adapt.m2a import M2ASettings as _Parts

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
    """How one stream adapts. `choices` has those that were given, and the others are defaults."""

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise SettingsError(_explain(error)) from None
        if both := self.lines.keys() & self.zones.keys():
            raise SettingsError(f"{min(both)!r} names both a line and a zone; rename one")
        vars(self)["_choices"] = {name: getattr(self, name) for name in values}

    def __hash__(self) -> int:
        return hash(self.method)

    @property
    def choices(self) -> dict[str, Any]:
        return deepcopy(dict(vars(self)["_choices"]))

    @property
    def tracks(self) -> bool:
        return self.tracking == "on" or (self.tracking == "auto" and bool(self.lines or self.zones))

    @property
    def teaches(self) -> bool:
        return self.teaching == "on" or (self.teaching == "auto" and self.method != "source")

    @property
    def place_names(self) -> list[str]:
        return [*self.lines, *self.zones]

    @classmethod
    def resolve(cls, choices: Mapping[str, Any], model: Model | None = None) -> Self:
        """The choices, over the method's defaults for this model, over those of its task."""
        chosen = cls(**choices)
        usual = (model.task.defaults if model else {}) if chosen.guard else {"budget": 1.0}
        values: dict[str, Any] = usual | _method_defaults(chosen.method, model)
        if "learning_rate" in choices:  # a rate of one's own is taken as it is
            values["rate_scaling"] = "none"
        settings = cls(**values | chosen.choices | (_fitted(chosen, model) if model else {}))
        vars(settings)["_choices"] = chosen.choices
        return settings

    def changed(self, changes: Mapping[str, Any], model: Model | None = None) -> Self:
        """A new method brings its own defaults, for whatever the changes leave open."""
        choices, changes = self.choices, self.edited(changes)
        checked = type(self)(**choices | dict(changes))
        changes = {name: getattr(checked, name) for name in changes}
        if (method := changes.get("method", self.method)) != self.method:
            usual, own = _method_defaults(method, model), _method_defaults(method, model, changes)
            replaced = _method_defaults(self.method, model) | usual
            choices = {name: value for name, value in choices.items() if name not in replaced}
            if own != usual:  # a rate or an optimiser of one's own rules out a toolkit's
                choices |= {name: own.get(name, SETTINGS[name].default) for name in usual}
        if "learning_rate" in changes:
            choices.pop("rate_scaling", None)
        choices |= changes | (_named_classes(changes, model) if model else {})
        if len(json.dumps(json.dumps(choices))) > MOST_BYTES:
            raise SettingsError(f"settings take at most {MOST_BYTES >> 10} KB; give fewer values")
        return self.resolve(choices, model)

    def edited(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        """Settings that are read and all written back choose only what was edited in between."""
        if changes.keys() != SETTINGS.keys() or changes["method"] != self.method:
            return changes
        edited = {name: value for name, value in changes.items() if value != getattr(self, name)}
        return edited | (
            {"rate_scaling": changes["rate_scaling"]} if "learning_rate" in edited else {}
        )

    def unset(self, names: Collection[str], model: Model) -> Self:
        """With the defaults again, in place of those choices."""
        if unknown := [name for name in names if name not in SETTINGS]:
            raise SettingsError(_unknown(unknown[0]))
        return self.resolve({n: v for n, v in self.choices.items() if n not in names}, model)

    def for_classifier(self, classifier: Model) -> Self:
        """One crop says nothing of the next, which may be of another track, so none is smoothed."""
        choices = {name: value for name, value in self.choices.items() if name in FOR_CLASSIFIER}
        method = "source" if self.method == "source" else "m2a"
        own = {"own_classes": [*self.own_classes, NOTHING], "temporal_smoothing": "off"}
        usual = {"budget": CLASSIFIER_BUDGET} if self.guard else {}
        return self.resolve(usual | choices | own | {"method": method}, classifier)

    def reporting(self, model: Model) -> Reporting:
        threshold = model.threshold if self.threshold is None else self.threshold
        classes = None if self.classes is None else list(map(str, self.classes))
        by_class = {str(name): value for name, value in self.class_thresholds.items()}
        by_default = self.suppress == "auto" and self.guard and METHODS[self.method].adapts
        suppresses = by_default or self.suppress == "on"
        return Reporting(threshold, classes, by_class, self.ignore, suppresses)


SETTINGS = {setting.name: setting for setting in fields(Settings)}
BASELINE_SETTINGS = {each.name for method in BASELINES.values() for each in fields(method.Settings)}
BASELINE_SETTINGS -= {each.name for each in fields(METHODS["m2a"].Settings)}


def _method_defaults(name: str, model: Model | None, given: Collection[str] = ()) -> dict[str, Any]:
    return METHODS[name].defaults_for(model, given) if model else METHODS[name].defaults


def _named_classes(changes: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """A class that is given by its index is kept by its name, which another model may share."""
    named, tracks = dict[str, Any](), changes.get("tracking") == "on"
    for name in [*filter(changes.get, FOR_DETECTORS), *["tracking"] * tracks]:
        if model.task.gives != "boxes":
            raise SettingsError(
                f"{name} is for a detector, and this model is for {model.task.name}"
            )
        if name in ("classes", "class_thresholds"):
            try:
                found = match_labels(map(str, given := changes[name]), model.labels)
            except DataError as error:
                raise SettingsError(f"{name}: {error}") from None
            labels = [model.labels[found[str(each)]] for each in given]
            named[name] = (
                labels if name == "classes" else dict(zip(labels, given.values(), strict=True))
            )
    if own := changes.get("own_classes"):
        taught = model.labelled_part
        if not taught.task.is_teachable:
            raise SettingsError(f"classes of its own need a classifier, not {model.task.name}")
        named["own_classes"] = checked_classes(own, _known_classes(model))
    return named


def _known_classes(model: Model) -> list[str]:
    return [*model.classifier.labels, NOTHING] if model.classifier else model.labels


def _fitted(chosen: Settings, model: Model) -> dict[str, Any]:
    """A stream may come from another model, with classes that this lacks or spells otherwise."""
    known = set(map(label_key, _known_classes(model))) if chosen.own_classes else ()
    lacking = [name for name in chosen.own_classes if label_key(name) not in known]
    fitted: dict[str, Any] = {"own_classes": lacking * model.labelled_part.task.is_teachable}
    if model.task.gives != "boxes":
        tracking = "off" if chosen.tracks else chosen.tracking
        return fitted | dict.fromkeys(FOR_DETECTORS) | {"tracking": tracking}
    if model.classifier and chosen.tracking == "auto":
        fitted["tracking"] = "on"
    own: dict[str | int, str] = {label: label for label in model.labels}
    for name in {*(chosen.classes or ()), *chosen.class_thresholds} - own.keys():
        with suppress(DataError):
            own[name] = model.labels[match_labels([str(name)], model.labels)[str(name)]]
    classes = dict.fromkeys(own[name] for name in chosen.classes or () if name in own)
    thresholds = {own[n]: value for n, value in chosen.class_thresholds.items() if n in own}
    return fitted | {"classes": list(classes) or None, "class_thresholds": thresholds}


def allowed_values(name: str) -> str:
    """What a setting may be, in words."""
    schema = _json_schema()["properties"][name]
    return FORMS.get(name) or ", or ".join(map(_in_words, schema.get("anyOf", [schema])))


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
        case {"minimum": least, "maximum": most}:
            kind = "a whole number" if schema["type"] == "integer" else "a number"
            return f"{kind} from {least} to {most}"
    return "true or false" if schema["type"] == "boolean" else f"a {schema['type']}"


def _explain(error: pydantic.ValidationError) -> str:
    problem = error.errors()[0]
    if not problem["loc"] or problem["type"] == "value_error":  # a rule with words of its own
        return problem["msg"].removeprefix("Value error, ")
    if (name := str(problem["loc"][0])) not in SETTINGS:
        return _unknown(name)
    return f"{name} must be {allowed_values(name)}, not {problem['input']!r:.80}"


def _unknown(name: str) -> str:
    usual = ", ".join(each for each in SETTINGS if each not in BASELINE_SETTINGS)
    return f"unknown setting {name!r:.80}; there are {usual}, and each baseline's own"
