"""From --method, --family and --set to the settings of each run."""

import argparse
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from m2a.cli import commas

Sweep = tuple[str, list[Any]]


@dataclass(frozen=True)
class Variant:
    method: str
    changes: dict[str, Any]  # to its published settings, or to the batch size

    @property
    def name(self) -> str:
        words = [f"{key}={str(value).lower()}" for key, value in self.changes.items()]
        return " ".join(["frozen" if self.method == "source" else self.method, *words])

    @property
    def settings(self) -> dict[str, Any]:
        return {"method": self.method} | {
            k: v for k, v in self.changes.items() if k != "batch_size"
        }


FROZEN = Variant("source", {})


def add_set_flag(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--set", type=sweep, action="append", default=[], metavar="KEY=VALUE", help=help
    )


def sweep(text: str) -> Sweep:
    """`views=2,3` as the setting's name and its values."""
    key, _, values = text.partition("=")
    if not commas(values):
        raise argparse.ArgumentTypeError("must be KEY=VALUE, or KEY=A,B,C for a sweep")
    return key.strip().replace("-", "_"), [_value(value) for value in commas(values)]


def variants(methods: Sequence[str], sweeps: Mapping[str, list[Any]]) -> list[Variant]:
    """Every combination, once. Only M2A has a family."""
    sweeps = dict(sweeps)
    methods = [m for name in sweeps.pop("method", methods) for m in _expand(str(name).lower())]
    found = {}
    for text, *values in product(methods, *sweeps.values()):
        method, *additions = text.split("+")
        changes = {
            k: v for k, v in zip(sweeps, values, strict=True) if k != "family" or method == "m2a"
        }
        for addition in additions:
            changes |= {"guard": True} if addition == "guard" else {"family": addition}
        if method != "source":
            found[Variant(method, changes).name] = Variant(method, changes)
    return list(found.values())


def _expand(method: str) -> list[str]:
    if method != "all":
        return [method]
    from m2a.methods import METHODS  # it takes seconds to import, and only this case needs it

    return ["m2a+guard", *METHODS]


def _value(text: str) -> Any:
    for parse in (json.loads, float):
        try:
            return parse(text.lower())
        except ValueError:
            continue
    return text
