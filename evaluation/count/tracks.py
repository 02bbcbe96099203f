"""`tracks.txt`: each track's box in every frame, though the detector saw only some of them."""

from collections import defaultdict, deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from m2a.data.mot import TrackedBox
from m2a.media.frame import Frame
from m2a.results import Detection
from m2a.tracking.edges import HIDDEN_SECONDS


class Sighting(NamedTuple):
    frame: int  # from 1
    values: np.ndarray  # left, top, width, height and confidence
    is_written: bool


class TrackWriter:
    """Between two boxes, a track moves evenly. A box that stays alone is left out."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("w")
        self._last: dict[int | None, Sighting] = {}  # by track
        self._lines = defaultdict[int, list[str]](list)  # of frames that may get more
        self._frames: deque[tuple[float, int]] = deque()  # times and numbers

    def add(self, frame: Frame, boxes: Iterable[Detection]) -> None:
        number = frame.number + 1
        for each in boxes:
            left, top, right, bottom = each.box
            values = np.array([left, top, right - left, bottom - top, each.confidence])
            if last := self._last.get(each.track):
                steps = np.linspace(last.values, values, number - last.frame + 1).tolist()
                for at, (*box, confidence) in list(enumerate(steps, last.frame))[last.is_written :]:
                    self._lines[at].append(TrackedBox(at, each.track or 0, *box).line(confidence))
            self._last[each.track] = Sighting(number, values, is_written=bool(last))
        self._frames.append((frame.time, number))
        while len(self._frames) > 2 and self._frames[0][0] < frame.time - HIDDEN_SECONDS:
            self._frames.popleft()
        self._write_before(self._frames[0][1])

    def _write_before(self, number: float) -> None:
        self._last = {track: last for track, last in self._last.items() if last.frame >= number}
        for at in sorted(at for at in self._lines if at < number):
            self._file.writelines(self._lines.pop(at))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._write_before(np.inf)
