"""From labelled frames to a correction of the answers, in closed form.

A Gaussian process over the features learns what each label's frame was short of: its label less its
scores. Recent frames that the model was sure of *anchor* it at no correction, so that a label
reaches the doubtful frames around it and leaves the sure ones alone.

One inverse also gives each label's frame as the others would answer it. That checks the fit, tells
which labels to distrust, and keeps the accuracy honest.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from m2a.tasks.soft_scores import SoftScores
from m2a.teaching.examples import Examples, marked
from m2a.teaching.glimpses import Glimpses

# Distances are in spreads: the usual distance between two of the stream's frames.
FALL_OFF = 1.5  # of the kernel, by the squared distance
SAME_PICTURE = 0.2, 0.4  # a label is obeyed up to the first, however odd, and fades by the second
USUAL_SPREAD = 0.5  # the least that is assumed, until two classes have labels
LABEL_NOISE, FIRST_LABELS_NOISE = 0.1, 0.5  # the second is shared among all labels
ANCHOR_NOISE = 1.0
# Some models are never sure, so a frame's sureness is a share of that of the stream's surer frames.
SURE_QUANTILE, ANCHOR_POWER, LIFT_POWER = 0.75, 40, 7

ROUNDS, MANY_LABELS = 3, 256  # of weighing the labels by trust; many take one round fewer
SEVERITY = 1.7  # on the logits by which a label is judged
DOUBTED, SUSPECT = 4.4, 10.0  # surprises, in nats
LIFTED_LABELS = 5  # of a class that the model lacks; with more, its lift fades
LEAST_LIFT = 0.3  # the share of it that even a sure frame gets


@dataclass(frozen=True)
class Kernel:
    """How alike frames are to the labelled ones, which come first, and to the anchors."""

    known: Tensor  # their directions
    spread: float  # squared
    usual_sureness: float

    @classmethod
    def between(
        cls, soft: SoftScores, examples: Examples, recent: Glimpses
    ) -> tuple[Self, Tensor, Tensor]:
        """With the distances among all that it knows, and the inverse of their covariance."""
        count, known = len(examples), torch.cat([examples.directions, recent.directions])
        distances = _squared_distances(known, known)
        spread = _spread(examples, distances)
        likeness = (-FALL_OFF * distances.div_(spread)).exp_()
        sureness = soft.sureness(recent.scores)
        usual = max(float(sureness.quantile(SURE_QUANTILE)), 0.01) if recent else 1.0
        firmness = (sureness / usual).clamp(max=1) ** ANCHOR_POWER
        of_labels = torch.full((count,), LABEL_NOISE + FIRST_LABELS_NOISE / max(count, 1))
        noise = torch.cat([of_labels, ANCHOR_NOISE / firmness.clamp(min=1e-4)])
        likeness.diagonal().add_(noise)
        return (
            cls(known, spread, usual),
            distances,
            torch.cholesky_inverse(torch.linalg.cholesky(likeness)),
        )

    def distances(self, directions: Tensor, others: Tensor | None = None) -> Tensor:
        """Squared, in spreads."""
        others = self.known if others is None else others
        return _squared_distances(directions, others).div_(self.spread)

    def likeness(self, directions: Tensor, others: Tensor | None = None) -> Tensor:
        return self.distances(directions, others).mul_(-FALL_OFF).exp_()


@dataclass(frozen=True, eq=False)
class Fit:
    soft: SoftScores
    kernel: Kernel
    weights: Tensor  # (labels and anchors, classes)
    lifts: Tensor  # of the stream's own classes
    examples: Examples
    # For each label, with that label left out:
    held_out: Glimpses
    are_suspect: Tensor
    errors: int
    untaught_errors: int

    @classmethod
    def of(
        cls, soft: SoftScores, examples: Examples, recent: Glimpses, classes: int, first_own: int
    ) -> Self:
        count, own = len(examples), examples.truths.amax(1) >= first_own
        kernel, distances, inverse = Kernel.between(soft, examples, recent)
        scores, truths = examples.all_scores(classes), marked(examples.truths, classes)
        short = truths - scores
        sparse, trust = short.to_sparse().t(), torch.ones(count, 1)
        for _ in range(ROUNDS - (count > MANY_LABELS)):
            weights = (sparse @ (trust * inverse[:count])).T.contiguous()
            held_out = scores + trust * short - weights[:count] / inverse.diagonal()[:count, None]
            surprise = soft.surprise(SEVERITY * soft.as_logits(held_out), truths) * ~own
            trust, earlier = (DOUBTED - surprise).sigmoid().square()[:, None], trust
            if (trust - earlier).abs().max() < 0.05:
                break

        def are_wrong(answers: Tensor) -> Tensor:
            return (soft.answers(answers) != truths.bool()).any(1)

        before, after = are_wrong(scores), are_wrong(held_out)
        mended, spoilt = int((before & ~after).sum()), int((after & ~before).sum())
        if spoilt - mended > (spoilt + mended) ** 0.5:  # these labels say nothing about each other
            weights, held_out = torch.zeros_like(weights), scores
        lifts = soft.LIFT * LIFTED_LABELS / truths[:, first_own:].sum(0).clamp(min=LIFTED_LABELS)
        apart = distances[:count, :count].fill_diagonal_(torch.inf)
        held_out = _obeying(examples, apart, _lifted(soft, kernel, lifts, scores, held_out))
        after, (best, indices) = are_wrong(held_out), held_out.topk(examples.scores.shape[1])
        return cls(
            soft,
            kernel,
            weights,
            lifts,
            examples,
            held_out=Glimpses(examples.features, indices, best),
            are_suspect=after & (surprise > SUSPECT),
            errors=int(after.sum()),
            untaught_errors=int(before.sum()),
        )

    def corrected(self, directions: Tensor, scores: Tensor) -> Tensor:
        distances = self.kernel.distances(directions)
        corrected = torch.addmm(scores, (-FALL_OFF * distances).exp_(), self.weights)
        corrected = _lifted(self.soft, self.kernel, self.lifts, scores, corrected)
        return _obeying(self.examples, distances[:, : len(self.examples)], corrected)

    @property
    def bytes(self) -> int:
        return self.kernel.known.nbytes + self.weights.nbytes


def _squared_distances(directions: Tensor, others: Tensor) -> Tensor:
    return torch.addmm(torch.tensor(2.0), directions, others.T, alpha=-2).clamp_(min=0)


def _spread(examples: Examples, distances: Tensor) -> float:
    """A camera that is mostly empty shows only in its labels how far apart its classes lie."""
    count, classes = len(examples), examples.truths[:, 0]
    differ, recent = classes[:, None] != classes, distances[count:, count:]
    of_recent = float(recent.sum()) / max(len(recent) * (len(recent) - 1), 1)
    if not differ.any():
        return max(of_recent, USUAL_SPREAD**2)
    of_labels = float((distances[:count, :count] * differ).sum() / differ.sum())
    return max(of_recent, 0.8 * of_labels, 1e-3)


def _lifted(
    soft: SoftScores, kernel: Kernel, lifts: Tensor, scores: Tensor, corrected: Tensor
) -> Tensor:
    if not len(lifts):
        return corrected
    usual, own = corrected.split([scores.shape[1] - len(lifts), len(lifts)], 1)
    sureness = (soft.sureness(scores) / kernel.usual_sureness).clamp(max=1)
    doubt = (1 - sureness[:, None] ** LIFT_POWER).sqrt()
    gain = 1 + lifts * (LEAST_LIFT + (1 - LEAST_LIFT) * doubt)
    return torch.cat([usual, gain * own], 1)


def _obeying(examples: Examples, distances: Tensor, scores: Tensor) -> Tensor:
    """A frame that shows what a labelled one does gets its label, or of several the newest."""
    whole, none = SAME_PICTURE
    if not torch.compiler.is_compiling() and float(distances.min()) >= none**2:
        return scores
    nearest, from_last = distances.flip(1).min(1)
    shares = ((none - nearest.sqrt()) / (none - whole)).clamp(0, 1)
    truths = marked(examples.truths[len(examples) - 1 - from_last], scores.shape[1])
    return scores.lerp(truths, shares[:, None])
