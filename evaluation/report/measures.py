"""The one figure by which a report ranks runs, and its words for it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    key: str  # in a domain's results. A run's is `mean_` and this
    name: str
    higher_is_better: bool
    accuracy: str  # the name of its form in which more is better
    frame_error: str  # what `frame_errors` holds
    frame_error_unit: str

    @property
    def mean(self) -> str:
        return f"mean_{self.key}"

    @property
    def title(self) -> str:
        return capitalised(self.name)

    @property
    def label(self) -> str:
        return f"{self.name}, %"

    def as_accuracy(self, value: float) -> float:
        return value if self.higher_is_better else 100 - value


ERROR = Measure("error", "error", False, "accuracy", "error", "%")
AP = Measure("ap", "AP", True, "AP", "count error", "boxes a frame")


def capitalised(name: str) -> str:
    """Unlike `str.capitalize`, it leaves AP as it is."""
    return name[0].upper() + name[1:]
