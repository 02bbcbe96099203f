"""What `budget: adaptive` remembers of a stream. `budget.py` keeps it up to date."""

from dataclasses import dataclass

from m2a.stored import Stored


@dataclass(frozen=True)
class Effort(Stored):
    conditions: str = ""  # a change of these is news
    frames: int = 0  # since the last news
    full_frames: float = 0.0  # of recent full steps, as a debt that each other frame lessens
    lead: float = 0.0  # of the adapted model's confidence over the frozen one's, at the last check
    is_settled: bool = False
