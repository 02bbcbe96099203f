"""Letting neighbouring frames vote, as far as a camera has shown that they belong together.

The classes are taken for a Markov chain that tends to stay where it is. How much is read from the
answers themselves, so unrelated images are each answered alone.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from m2a.monitor import weight_of

WINDOW = 160  # frames
LEAST_CORRELATION = 0.1  # past two standard errors
MOST_STAYING = 0.95
TRUST = 1 / 2  # neighbours share their mistakes, so their votes aren't independent


@dataclass(frozen=True)
class Continuity:
    """Moving means over the answers' probabilities."""

    usual: Tensor
    last: Tensor
    belief: Tensor  # in the last frame's class, given all before it
    with_last: float = 0.0  # the product of an answer with the one before
    with_itself: float = 0.0
    frames: int = 0

    @classmethod
    def none(cls, classes: int) -> "Continuity":
        return cls(*torch.zeros(3, classes))

    @property
    def staying(self) -> float:
        """The chance that a frame carries on the last one's class."""
        by_chance = self.usual.square().sum().item()
        correlation = (self.with_last - by_chance) / max(self.with_itself - by_chance, 1e-3)
        if correlation < LEAST_CORRELATION + 2 / math.sqrt(min(self.frames, WINDOW) or 1):
            return 0.0
        # The model's mistakes hide much of the classes' own correlation.
        return min(math.sqrt(correlation), MOST_STAYING)


def in_context(seen: Continuity, logits: Tensor) -> tuple[Tensor, Continuity]:
    """A classifier's logits with the votes of earlier frames and of the batch's later ones."""
    answers, staying = logits.softmax(1), seen.staying
    belief = answers[-1]
    if staying:
        earlier, belief = _votes(answers, seen.belief.clamp(min=0), staying)
        later, _ = _votes(answers.flip(0), torch.zeros_like(belief), staying)
        logits = logits + TRUST * (earlier * later.flip(0)).log()
    weight = weight_of(len(answers), seen.frames, WINDOW)

    def moved(mean: float, others: Tensor) -> float:
        return mean + weight * ((answers * others).sum(1).mean().item() - mean)

    return logits, Continuity(
        usual=seen.usual.lerp(answers.mean(0), weight),
        last=answers[-1].clone(),
        belief=belief.clone(),
        with_last=moved(seen.with_last, torch.cat([seen.last[None], answers[:-1]])),
        with_itself=moved(seen.with_itself, answers),
        frames=seen.frames + len(answers),
    )


def _votes(answers: Tensor, belief: Tensor, staying: float) -> tuple[Tensor, Tensor]:
    """The factor by which the frames before each one make a class likelier, and the last belief."""
    votes = []
    for answer in answers:
        votes.append(staying * belief * len(belief) + 1 - staying)
        belief = answer * votes[-1] / (answer @ votes[-1])
    return torch.stack(votes), belief
