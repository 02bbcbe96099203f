"""From a video's timestamps, which can't be trusted, to real seconds."""

import math
import time
from dataclasses import dataclass

DEEPEST_REORDERING = 16  # frames, in H.264 and H.265
JUMP_SECONDS = 10  # FFmpeg's own -dts_delta_threshold
ROUNDING_SECONDS = 0.0006  # Matroska and FLV round their timestamps to milliseconds


@dataclass
class Timeline:
    """Seconds since the first frame, through timestamps that lack, repeat, swap or start again."""

    interval: float  # between frames, as the video declares it
    may_jump: bool = False  # in MPEG-TS a leap is a reset clock, where in MP4 it is a real pause
    seconds: float | None = None
    skipped: float = 0.0  # seconds in which frames were due and none came
    _stamp: float | None = None
    _offset: float = 0.0
    _disorder: float = 0.0  # the longest step back so far

    def place(self, stamp: float | None) -> float:
        before = self.seconds or 0.0
        seconds = 0.0 if self.seconds is None else before + self.interval
        if stamp is not None and stamp != self._stamp:
            step = -math.inf if self._stamp is None else stamp - self._stamp
            near = DEEPEST_REORDERING * self.interval
            if step < -near or (self.may_jump and step > max(JUMP_SECONDS, near)):
                self._offset = seconds - stamp
            else:
                self._disorder = max(self._disorder, -step)
            self._stamp = stamp
            stamped = _clamp(seconds, stamp + self._offset, self._disorder)
            if stamped - seconds > max(0.5, 4 * self.interval):
                self.skipped += stamped - seconds
            seconds = max(before, stamped)
        self.seconds = seconds
        return seconds


@dataclass
class LiveClock:
    """Follows a camera's timeline for as long as that stays within `slack` of the real time."""

    slack: float
    _started: float | None = None
    _correction: float = 0.0

    def correct(self, seconds: float, now: float) -> float:
        self._started = now if self._started is None else self._started
        real = _clamp(seconds + self._correction, now - self._started, self.slack)
        self._correction = real - seconds
        return real

    def unix(self, seconds: float) -> float:
        """It follows the machine's clock when that is set, as after a start without a battery."""
        return time.time() - time.monotonic() + (self._started or 0) + seconds


@dataclass
class Thinning:
    """Takes the first frame of each 1/fps seconds, or every frame without `fps`."""

    fps: float | None
    jittery: bool = False  # then a frame that arrives late may fill the slot that it missed
    _next_slot: int = 0

    def takes(self, seconds: float) -> bool:
        if not self.fps:
            return True
        slot = int((seconds + ROUNDING_SECONDS) * self.fps)
        if slot < self._next_slot:
            return False
        self._next_slot = max(self._next_slot + 1, slot if self.jittery else slot + 1)
        return True


def _clamp(value: float, centre: float, within: float) -> float:
    return min(max(value, centre - within), centre + within)
