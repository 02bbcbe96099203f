"""What the commands say as they work, and of a validation."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from rich import progress
from rich.table import Table

from m2a.cli import plain_console
from m2a.data.box_scores import BoxTally
from m2a.data.scores import TagTally, Tally
from m2a.tasks.base import Score

GIVEN_UP = 5  # percent of the right answers, at most, that the suggested threshold calls uncertain

_console = plain_console()
say = _console.print


def track(batches: Iterable[Any], description: str) -> Iterable[Any]:
    with_bar = progress.track(batches, description, console=_console, transient=True)
    return with_bar if _console.is_terminal else batches


def by_class(tally: Tally, score: Score, labels: Sequence[str]) -> Table:
    if isinstance(tally, TagTally):
        table = Table("class", "frames", "precision %", "recall %", "F1 %", title="Validation")
        table.caption = f"{tally.error:.1f} % of frames have a wrong tag, or lack one."
        columns = [tally.class_precisions, tally.class_recalls, tally.class_f1s]
    else:
        table = Table("class", score.unit, f"{score.name} %", title="Validation")
        columns = [score.by_class]
    for index, label in enumerate(labels):
        shown = (f"{column[index]:.1f}" if index in column else "-" for column in columns)
        table.add_row(label, str(tally.true[index]), *shown)
    if not table.caption:
        table.add_section()
        table.add_row("all", str(tally.true.sum()), f"{score.overall:.1f}")
    return table


def by_class_of_box(tally: BoxTally, labels: Sequence[str]) -> Table:
    table = Table("class", "boxes", "AP %", "count error", title="Validation")
    errors, true = tally.class_count_errors, tally.true
    for index, ap in tally.class_aps.items():
        table.add_row(labels[index], str(true[index]), f"{ap:.1f}", f"{errors[index]:.2f}")
    table.add_section()
    table.add_row("all", str(true.sum()), f"{tally.ap:.1f}", f"{tally.count_error:.2f}")
    return table


def threshold_advice(confidences: Sequence[float], right: Sequence[float]) -> str:
    """For a classifier, from each validation frame's confidence and whether it was right."""
    sure, correct = np.array(confidences), np.array(right, bool)
    if not correct.any():
        return "No answer was right, so there is no threshold to suggest."
    threshold = np.floor(100 * np.percentile(sure[correct], GIVEN_UP, method="lower")) / 100
    under = sure < threshold
    return (
        f"To have weak answers marked uncertain, serve with --threshold {threshold:.2f}. That "
        f"marks {under[~correct].sum()} of the {(~correct).sum()} wrong validation answers, and "
        f"{under[correct].sum()} of the {correct.sum()} right ones."
    )
