"""From --method, --family and --set to the settings of each run."""

import argparse
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from m2a.base_settings import CoreSettings
from m2a.cli import commas

Sweep = tuple[str, list[Any]]


@dataclass(frozen=True)
class Variant:
    method: str
    changes: dict[str, Any]  # to its published settings, or to the batch size
    # A bookmark's digest covers the repr, and earlier releases' bookmarks must still be found.
    title: str = field(default="", repr=False)
    adds_to: str | None = field(default=None, repr=False)  # the variant with one part less
    labels: int = field(default=0, repr=False)  # that it is taught

    @property
    def name(self) -> str:
        return f"{self.untaught} + {counted_labels(self.labels)}" if self.labels else self.untaught

    @property
    def untaught(self) -> str:
        return self.title or _named(self.method, self.changes)

    @property
    def settings(self) -> dict[str, Any]:
        own = {key: value for key, value in self.changes.items() if key != "batch_size"}
        return {"method": self.method} | ({"teaching": "on"} if self.labels else {}) | own


FROZEN = Variant("source", {}, "frozen")


def add_set_flag(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--set", type=sweep, action="append", default=[], metavar="KEY=VALUE", help=help
    )


def sweep(text: str) -> Sweep:
    """`views=2,3` as the setting's name and its values. Lists and tables are given as JSON."""
    key, _, values = text.partition("=")
    try:
        found = json.loads(f"[{values}]")
    except ValueError:
        found = list(map(_value, commas(values)))
    if not found or any(isinstance(value, str) and value[:1] in "[{" for value in found):
        raise argparse.ArgumentTypeError(
            """must be KEY=VALUE, or KEY=A,B,C for a sweep. A list is JSON: 'classes=["cod"]'"""
        )
    return key.strip().replace("-", "_"), found


def variants(
    methods: Sequence[str], sweeps: Mapping[str, list[Any]], model: Mapping[str, Any]
) -> list[Variant]:
    """Every combination, once. Only M2A has a family. `model` is the server's description."""
    refused = model.get("refused_methods", {})
    methods = [method for each in methods for method in _expand(str(each).lower(), refused)]
    found: dict[str, Variant] = {}
    for text, *values in product(methods, *sweeps.values()):
        method, *additions = text.split("+")
        changes = dict(zip(sweeps, values, strict=True))
        if method not in ("m2a", "default"):
            changes.pop("family", None)
        for addition in additions:
            changes |= _changes_of(addition)
        if method == "default":
            found |= {rung.name: rung for rung in _ladder(changes, model)}
        elif method != "source":
            found[Variant(method, changes).name] = Variant(method, changes)
    return list(found.values())


def taught(untaught: Sequence[Variant], counts: Sequence[int]) -> Iterator[Variant]:
    """Each with each count of labels. Of the default stream's parts, only the whole is taught."""
    unfinished = {variant.adds_to for variant in untaught} - {FROZEN.name}
    for variant in (each for each in untaught if each.name not in unfinished):
        for count in counts:
            adds_to = variant.adds_to and variant.name
            yield (variant := replace(variant, labels=count, adds_to=adds_to))


def counted_labels(count: int) -> str:
    return f"{count} label{'s' * (count != 1)}"


def _ladder(changes: dict[str, Any], model: Mapping[str, Any]) -> Iterator[Variant]:
    """The default stream, put together one part at a time."""
    parts: dict[str, dict[str, Any]] = {"equaliser": {"budget": 0, "temporal_smoothing": "off"}}
    if model.get("task") == "classification":
        parts["smoothing"] = {"budget": 0}
    if model.get("learns", True):
        # They serve only once the guard has watched, which needs a budget.
        if model.get("batch_norm"):
            parts["batch statistics"] = {"learning_rate": 0}
        parts["learning"] = {}
    before = FROZEN.name
    for part, held_back in parts.items():
        own = {key: value for key, value in changes.items() if key not in held_back}
        settings = {"guard": True, "min_batch": CoreSettings.min_batch} | own | held_back
        rung = Variant("m2a", settings, _named(f"with {part}", own), before)
        yield rung
        before = rung.name


def _named(name: str, changes: Mapping[str, Any]) -> str:
    return " ".join([name, *(f"{key}={as_word(value)}" for key, value in changes.items())])


def as_word(value: Any) -> str:
    return re.sub(r"[\s']", "", str(value).lower())


def _changes_of(addition: str) -> dict[str, Any]:
    """What follows a method's name and a plus: `guard`, a family, or `KEY=VALUE`."""
    key, is_setting, value = addition.partition("=")
    if is_setting:
        return {key.strip().replace("-", "_"): _value(value.strip())}
    return {"guard": True} if addition == "guard" else {"family": addition}


def _expand(method: str, refused: Collection[str]) -> list[str]:
    if method != "all":
        return [method]
    from m2a.adapt import METHODS  # it takes seconds to import, and only this case needs it

    return ["m2a+guard", *(name for name in METHODS if name not in refused)]


def _value(text: str) -> Any:
    for parse in (json.loads, float):
        try:
            return parse(text.lower())
        except ValueError:
            continue
    return text
