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
    name: str
    settings: dict[str, Any]


FROZEN = Variant("frozen", {"method": "source"})


def sweep(text: str) -> Sweep:
    """`views=2,3` as the setting's name and its values."""
    key, _, values = text.partition("=")
    if not commas(values):
        raise argparse.ArgumentTypeError("must be KEY=VALUE, or KEY=A,B,C for a sweep")
    return key.strip().replace("-", "_"), [_value(value) for value in commas(values)]


def variants(methods: Sequence[str], sweeps: Mapping[str, list[Any]]) -> list[Variant]:
    """Every combination, named by what it changes."""
    found = []
    for method, *values in product([m for m in methods if m != "source"], *sweeps.values()):
        changes = dict(zip(sweeps, values, strict=True))
        words = [f"{key}={str(value).lower()}" for key, value in changes.items()]
        found.append(Variant(" ".join([method, *words]), {"method": method, **changes}))
    return found


def _value(text: str) -> Any:
    for parse in (json.loads, float):
        try:
            return parse(text.lower())
        except ValueError:
            continue
    return text
