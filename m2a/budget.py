"""How much of a batch is shown to both models and learned from, within the `budget`.

Cost is counted in forward passes of one frame. Frozen weights need no gradient of their own, so a
backward pass costs about one more.
"""

import math
from dataclasses import dataclass

from m2a.state.stream import State
from m2a.values import replace

LEARNED_SHARE = 3 / 4  # under the guard; what it saves pays for the frozen model's pass
WATCHED_SHARE = 1 / 4  # for the metrics; the guard watches every frame that it can
PROBED_SHARE = 1 / 2  # of the watched frames, while the equaliser has a repair to offer
CHEAP_STEP = 2  # one masked view, forward and backward; the answer stands in for the unmasked one
SPENT_ON_LEARNING = 0.8
SAVED_STEPS = 2  # of one frame; credit past that is lost


@dataclass(frozen=True)
class Plan:
    """Numbers of frames."""

    frames: int
    to_compare: int  # frames that the frozen and the adapted model both see
    to_learn: int
    cheap: bool = False  # whether the step takes only the most masked view
    to_probe: int = 0  # compared frames that the frozen model sees both repaired and as they came


def step_cost(state: State) -> float:
    """What the budget allows for each frame."""
    settings = state.settings
    full_step = state.learns * state.method.cost(settings) * settings.steps
    return full_step * (1 if settings.budget == "auto" else settings.budget)


def plan(state: State, frames: int) -> tuple[Plan, State]:
    """The plan for a batch, and the state with the credit that is left for the next."""
    settings = state.settings
    if not state.method.adapts:  # the answer is the frozen model's, so watching is free
        return Plan(frames, to_compare=frames, to_learn=0), replace(state, credit=0.0)
    watched = frames if state.guarded else math.ceil(WATCHED_SHARE * frames)
    learned = math.ceil(LEARNED_SHARE * frames) if state.guarded else frames
    probing = state.equaliser.has_repair
    if not state.learns:  # both models are one, so only the probe costs anything
        probed = probing * (settings.budget != 0) * math.ceil(PROBED_SHARE * frames)
        return Plan(frames, frames, 0, to_probe=probed), state
    if settings.budget in ("auto", 1):
        probed = probing * math.ceil(PROBED_SHARE * watched)
        return Plan(frames, watched, learned, to_probe=probed), replace(state, credit=0.0)

    credit, cheap = state.credit + step_cost(state) * frames, state.method.masks
    each = settings.steps * (CHEAP_STEP if cheap else state.method.cost(settings))
    # Learning's share is rounded to whole steps, but always leaves enough to watch one frame.
    affordable = max(int((credit - 1 - probing) / each), 0)
    learned = min(learned, round(SPENT_ON_LEARNING * credit / each), affordable)
    credit -= learned * each
    passes = int(credit) if learned else 0
    probed = probing * min(math.ceil(PROBED_SHARE * watched), (passes + 1) // 3)
    watched = min(watched, passes - probed)
    credit = min(credit - watched - probed, SAVED_STEPS * each)
    return Plan(frames, watched, learned, cheap, probed), replace(state, credit=credit)
