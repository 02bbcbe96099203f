"""The settings that aren't one word or number, as they are typed in a flag. JSON works too."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from m2a.cli import commas
from m2a.errors import SettingsError
from m2a.media.roi import parse_roi


class Text(NamedTuple):
    form: str
    read: Callable[[str], Any]

    def parse(self, text: str) -> Any:
        is_json = text.lstrip().startswith(("[", "{")) or text == "null"
        with suppress(json.JSONDecodeError, RecursionError):
            return json.loads(text) if is_json and self.read is not parse_roi else self.read(text)
        raise SettingsError(f"{text!r:.80} isn't JSON, and isn't {self.form}")


def _thresholds(text: str) -> dict[str, float]:
    pairs = (each.rpartition("=") for each in commas(text))
    try:
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        raise SettingsError(f"class_thresholds must be {THRESHOLDS}, not {text!r:.80}") from None


def _polygons(text: str) -> list[Any]:
    try:
        return [_points(each) for each in text.split(";") if each.strip()]
    except ValueError:
        raise SettingsError(f"ignore must be {POLYGONS}, not {text!r:.80}") from None


def _places(setting: str, text: str) -> dict[str, Any]:
    places, form = {}, FROM_TEXT[setting].form
    for each in filter(str.strip, text.split(";")):
        name, _, points = map(str.strip, each.rpartition("="))
        if name in places:
            raise SettingsError(f"{setting} names {name!r:.80} twice; give each its own name")
        with suppress(ValueError):
            places[name] = _points(points)
        if not name or name not in places:
            raise SettingsError(f"{setting} must be {form}, not {each!r:.80}")
    return places


def _points(text: str) -> list[Any]:
    numbers = list(map(float, commas(text)))
    return list(zip(numbers[::2], numbers[1::2], strict=True))


THRESHOLDS = "such as person=0.6,car=0.3"
POLYGONS = "x,y,x,y,x,y… as shares from 0 to 1, with `;` between two polygons"
PLACES = "as shares from 0 to 1, with `;` between two"
FROM_TEXT: dict[str, Text] = {
    "roi": Text("left,top,right,bottom as shares from 0 to 1", parse_roi),
    "classes": Text("such as person,car", commas),
    "own_classes": Text("such as wrasse,empty water", commas),
    "class_thresholds": Text(THRESHOLDS, _thresholds),
    "ignore": Text(POLYGONS, _polygons),
    "lines": Text(f"NAME=x,y,x,y {PLACES}", partial(_places, "lines")),
    "zones": Text(f"NAME=x,y,x,y,x,y… {PLACES}", partial(_places, "zones")),
}
