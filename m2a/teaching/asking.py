"""Which frames to label next: doubtful ones that stand for many others that are doubtful too."""

import torch

from m2a.teaching.fit import LABEL_NOISE
from m2a.teaching.glimpses import Glimpses
from m2a.teaching.memory import Memory

LOOK_AHEAD = 32  # so many are chosen as if those before them had their labels


def by_worth(memory: Memory, pool: Glimpses) -> list[int]:
    """The pool's rows, by how much of its doubt a label would take away."""
    if not pool:
        return []
    kernel, _, inverse = memory.kernel(pool)
    directions = pool.directions
    to_known = kernel.likeness(directions)
    unknown = kernel.likeness(directions, directions) - to_known @ inverse @ to_known.T
    doubt = 1 - memory.model.task.soft.lead(memory.scores(pool))
    order = list[int]()
    for _ in range(min(LOOK_AHEAD, len(pool))):
        variances = unknown.diagonal().clamp(min=0) + LABEL_NOISE
        worth = doubt * (doubt @ unknown.square()) / variances
        worth[order] = -torch.inf
        order.append(best := int(worth.argmax()))
        unknown = unknown.addr(unknown[best], unknown[best], alpha=-1 / float(variances[best]))
    return list(dict.fromkeys(order + worth.argsort(descending=True, stable=True).tolist()))
