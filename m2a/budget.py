"""How much of a batch is watched and learned from, within a stream's `budget`.

Cost is counted in forward passes of one frame. Frozen weights need no gradient of their own, so a
backward pass costs about one more.
"""

import math
from dataclasses import dataclass

from m2a.guard.prevent import LEARNED_SHARE
from m2a.state import State

WATCHED_SHARE = 1 / 4  # for the metrics; the guard watches every frame that it can
CHEAP_STEP = 2  # one masked view, forward and backward; the answer stands in for the unmasked one
SPENT_ON_LEARNING = 0.6
MOST_CREDIT = 2 * CHEAP_STEP


@dataclass(frozen=True)
class Plan:
    frames: int
    watched: int  # frames that the frozen and the adapted model both see
    learned: int
    cheap: bool = False
    credit: float = 0.0  # left for the next batch


def plan(state: State, frames: int) -> Plan:
    settings = state.settings
    if not state.method.adapts:
        return Plan(
            frames, watched=frames, learned=0
        )  # the answer is the frozen model's, so it is free
    watched = frames if state.guarded else math.ceil(WATCHED_SHARE * frames)
    learned = math.ceil(LEARNED_SHARE * frames) if state.guarded else frames
    if settings.budget in ("auto", 1):
        return Plan(frames, watched, learned)

    full_step = 2 * settings.views * settings.steps * frames
    credit = state.credit + float(settings.budget) * full_step
    each = CHEAP_STEP * settings.steps
    # Learning rounds up into what watching would get, but at least one frame is watched with it.
    learned = min(
        learned, round(SPENT_ON_LEARNING * credit / each), max(int((credit - 1) / each), 0)
    )
    credit -= learned * each
    watched = min(watched, int(credit)) if learned else 0
    return Plan(
        frames,
        watched,
        learned,
        cheap=True,
        credit=min(credit - watched, MOST_CREDIT * settings.steps),
    )
