"""Tracks in MOTChallenge's layout: a line for each box."""

import re
from pathlib import Path
from typing import NamedTuple

from m2a.data.tables import read_number, read_text
from m2a.errors import DataError

EXAMPLE = "a line is frame,id,left,top,width,height"


class TrackedBox(NamedTuple):
    frame: int  # from 1
    track: int
    left: float  # in pixels
    top: float
    width: float
    height: float
    where: str = ""  # in its file

    def line(self, confidence: float = 1) -> str:
        box = ",".join(f"{value:.2f}" for value in self[2:6])
        return f"{self.frame},{self.track},{box},{confidence:.3g},-1,-1,-1\n"


def read_tracks(path: Path) -> list[TrackedBox]:
    """In the order of their frames. A seventh value of 0 marks a box that isn't to be scored."""
    boxes, has_begun = [], False
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.replace('"', "").strip(",; \t")
        if not (has_begun := has_begun or line[:1].isdigit()) or not line:  # a title or a header
            continue
        words = re.split(r" *[,;\t] *| +", line)[:7]
        where = f"{path}, line {number}"
        if len(words) < 6 or (";" in line and "," in line):
            raise DataError(f"{where} isn't a box; {EXAMPLE}, with decimal points")
        frame, track, left, top, width, height, *scored = (read_number(w, where) for w in words)
        if all(scored):
            boxes.append(TrackedBox(int(frame), int(track), left, top, width, height, where))
    if not boxes:
        raise DataError(f"{path} has no boxes; {EXAMPLE}")
    return sorted(boxes, key=lambda box: box.frame)
