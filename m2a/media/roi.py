"""A region of interest: the part of a frame that the model sees, in shares of the frame."""

import re
from numbers import Real
from typing import Any

import numpy as np

from m2a.errors import SettingsError

Roi = tuple[float, float, float, float]  # left, top, right, bottom

FORM = "[left, top, right, bottom] as shares of the frame from 0 to 1"
# Commas come last, since beside any other separator they are decimal commas.
SEPARATORS = (r"\s*;\s*", r"\s*,\s+|\s+,\s*", r"\s+", r"\s*,\s*")


def check_roi(value: Any) -> Roi:
    sides = value.tolist() if isinstance(value, np.ndarray) else value
    if not (isinstance(sides, list | tuple) and len(sides) == 4 and all(map(_is_number, sides))):
        raise SettingsError(f"roi must be four numbers, {FORM}, not {value!r:.80}")
    if not all(0 <= side <= 1 for side in sides):
        advice = "; divide pixels by the frame's width and height" * (max(sides) > 1)
        raise SettingsError(f"roi must be {FORM}, not {list(sides)!r:.80}{advice}")
    left, top, right, bottom = map(float, sides)
    if right <= left or bottom <= top:
        raise SettingsError(
            f"roi must have right over left and bottom over top, not {[left, top, right, bottom]}; "
            "it is [left, top, right, bottom], without a width or a height"
        )
    return left, top, right, bottom


def parse_roi(text: str) -> Roi | None:
    """From `0.1,0.2,0.9,1`, `[0.1, 0.2, 0.9, 1]`, `0,1 0,2 0,9 1`, `0,1; 0,2; 0,9; 1` or `null`."""
    if text.strip().lower() in ("null", "none"):
        return None
    bare = text.strip().strip("[]()").strip()[:200]
    for separator in SEPARATORS:
        parts = re.split(separator, bare)
        if len(parts) == 4:
            try:
                sides = [float(part.replace(",", ".")) for part in parts]
            except ValueError:
                continue
            return check_roi(sides)
    # The text isn't shown, since a stray comma in a list of cameras can put a password there.
    raise SettingsError(
        f"roi must be four numbers, {FORM}, such as 0.1,0.2,0.9,1; with decimal commas, put "
        "spaces between the numbers"
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
