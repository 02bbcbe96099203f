"""How much of a batch is shown to both models and learned from, within the `budget`.

Cost is counted in forward passes of one frame. Frozen weights need no gradient of their own, so a
backward pass costs about one more.
"""

import math
from dataclasses import dataclass

from m2a.guard.policy import is_wary
from m2a.state.effort import Effort
from m2a.state.stream import State
from m2a.values import replace

LEARNED_SHARE = 3 / 4  # under the guard; what it saves pays for the frozen model's pass
WATCHED_SHARE = 1 / 4  # for the metrics; the guard watches every frame that it can
PROBED_SHARE = 1 / 2  # of the watched frames, while the equaliser has a repair to offer
CHEAP_STEP = 2  # one masked view, forward and backward; the answer stands in for the unmasked one
SPENT_ON_LEARNING = 0.8
SAVED_STEPS = 2  # of one frame; credit past that is lost

# With `adaptive`, in frames since the last news
FULL_FRAMES = 16  # get the full step
OTHERS_FOR_A_FULL = 8  # frames, so that a scene that keeps changing can't have it all the time
CHECK_FRAMES = 128  # between two checks of whether learning still pays
LEAST_GAIN = 0.03  # of confidence over the frozen model's, from one check to the next
# Of the frames, the shares that are learned from and that both models see
BUSY_SHARES = 1 / 4, 1 / 2
SETTLED_SHARES = 1 / 16, 1 / 8


@dataclass(frozen=True)
class Plan:
    """Numbers of frames."""

    frames: int
    to_compare: int  # frames that the frozen and the adapted model both see
    to_learn: int
    cheap: bool = False  # whether the step takes only the most masked view
    to_probe: int = 0  # compared frames that the frozen model sees both repaired and as they came
    anchored: bool = False  # whether the step keeps to the compared frames, if they have anchors


def step_cost(state: State) -> float:
    """What the budget allows for each frame."""
    settings = state.settings
    full_step = state.learns * state.method.cost(settings) * settings.steps
    return full_step * (1 if isinstance(settings.budget, str) else settings.budget)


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
    if isinstance(settings.budget, str) or settings.budget == 1:
        full = Plan(frames, watched, learned, to_probe=probing * math.ceil(PROBED_SHARE * watched))
        state = replace(state, credit=0.0)
        return _adaptive(state, full) if settings.budget == "adaptive" else (full, state)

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


def _adaptive(state: State, full: Plan) -> tuple[Plan, State]:
    """The full step after news, and then the same step on ever fewer frames."""
    frames, effort = full.frames, _checked(state, full.frames)
    is_full = effort.frames < FULL_FRAMES and effort.full_frames < FULL_FRAMES
    debt = max(effort.full_frames + (frames if is_full else -frames / OTHERS_FOR_A_FULL), 0.0)
    state = replace(state, effort=replace(effort, frames=effort.frames + frames, full_frames=debt))
    if is_full:
        return full, state
    wary = is_wary(state)
    is_settled = effort.is_settled and not wary
    learning, comparing = SETTLED_SHARES if is_settled else BUSY_SHARES
    comparing = 1 if wary or not any(state.monitor.baseline) else comparing  # which drift needs
    compared = math.ceil(comparing * full.to_compare)
    dither = _dither(state)
    learned, probed = int(learning * frames + dither), int(comparing * full.to_probe / 2 + dither)
    cheap = is_settled and not learned and state.method.masks  # the batch is too small for more
    return Plan(frames, compared, learned or min(frames, 1), cheap, probed, anchored=True), state


def _checked(state: State, frames: int) -> Effort:
    effort, monitor, camera = state.effort, state.monitor, state.camera
    conditions = f"{state.equaliser.scene} {camera.look} {monitor.is_drifting}"
    lead = monitor.adapted_confidence - monitor.frozen_confidence
    if conditions != effort.conditions or not state.step:
        return Effort(conditions, 0, effort.full_frames, lead)
    if effort.frames % CHECK_FRAMES + frames < CHECK_FRAMES:
        return effort
    return replace(effort, lead=lead, is_settled=lead - effort.lead < LEAST_GAIN)


def _dither(state: State) -> float:
    """From 0 to 1, and evenly spread over the steps. It rounds a share of few frames fairly."""
    return state.draws * (math.sqrt(5) - 1) / 2 % 1
