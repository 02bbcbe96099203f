"""What labels have done for a stream, in numbers and in a sentence."""

from dataclasses import dataclass

from m2a.teaching.memory import Memory

LEAST_LABELS, LAST_LABELS = 20, 12
LEAST_CHANGE = 0.01  # of the recent answers, by the last labels together


@dataclass(frozen=True)
class TeachingReport:
    on: bool
    labels: int
    # On the labelled frames, each with its own label left out. They are hard ones, and no sample.
    untaught_errors: int
    errors: int
    suspects: int  # labels that look mistaken
    helps: bool  # false once more labels have stopped helping
    sentence: str


def teaching_report(memory: Memory, is_on: bool) -> TeachingReport:
    fit, count = memory.fit, len(memory.examples)
    before, after, suspects = (
        (fit.untaught_errors, fit.errors, int(fit.are_suspect.sum())) if fit else (0, 0, 0)
    )
    changed = float(memory.examples.changed[-LAST_LABELS:].sum())
    helps = count < LEAST_LABELS or changed >= LEAST_CHANGE or not memory.recent.glimpses
    if not is_on:
        sentence = "Labels don't change the answers, since the setting `teaching` is off."
    elif not count:
        sentence = "No label has taught this camera yet. About thirty take away many errors."
    else:
        sentence = f"It has learned from {count:,} label{'s' * (count > 1)}. " + (
            "More would still help."
            if helps
            else f"More have stopped helping: the last {LAST_LABELS} changed almost no answer."
        )
    if suspects:
        sentence += f" {suspects:,} look{'s' * (suspects == 1)} mistaken."
    return TeachingReport(is_on, count, before, after, suspects, helps, sentence)
