"""One class for each frame. Logits are (frames, classes)."""

from torch import Tensor

from m2a.media.framing import Framing
from m2a.results import Guess, Prediction, Reporting
from m2a.tasks.base import Task


class Classification(Task):
    name = "classification"
    gives = "class"

    def read(
        self, logits: Tensor, labels: list[str], framing: Framing, reporting: Reporting, top_k: int
    ) -> Prediction:
        top = best_guesses(self.probabilities(logits[None])[0], labels, top_k)
        uncertain = None if reporting.threshold is None else top[0].confidence < reporting.threshold
        return Prediction(**vars(top[0]), top=top, uncertain=uncertain)


def best_guesses(probabilities: Tensor, labels: list[str], count: int) -> list[Guess]:
    confidences, indices = probabilities.topk(min(count, len(probabilities)))
    ranked = zip(indices.tolist(), confidences.tolist(), strict=True)
    return [Guess(labels[index], index, confidence) for index, confidence in ranked]
