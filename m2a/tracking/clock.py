"""How much time lies between two frames, even where their times don't tell."""

from dataclasses import dataclass, replace
from typing import Self

from m2a.stored import Stored

LONGEST_GAP = 30  # seconds between two frames, after which no track goes on
GUESSES = 0.1, 1  # the least and the most seconds that are guessed


@dataclass(frozen=True)
class Clock(Stored):
    """Frames share a time if it is in whole seconds, or if it is their batch's arrival."""

    time: float = 0.0  # the latest frame's
    repeats: int = 0  # frames with that time, after the first
    guess: float = GUESSES[0]  # of the seconds between them, from those of the time before

    def after(self, time: float, is_timed: bool) -> tuple[Self, float]:
        """With the seconds since the last frame."""
        gap, least = time - self.time, GUESSES[0]
        if gap <= 0:
            return replace(self, repeats=self.repeats + 1), self.guess
        if is_timed and not self.repeats:
            return type(self)(time), gap
        is_steady = self.repeats and gap <= LONGEST_GAP
        guess = min(max(gap / (self.repeats + 1), least), GUESSES[1]) if is_steady else least
        return type(self)(time, 0, float(guess)), max(gap - self.repeats * self.guess, least)
