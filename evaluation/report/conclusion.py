"""What a report's figures come to, in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evaluation.report.comparisons import Comparison
from evaluation.report.entries import BLOCKS, Entry, Verdict, capitalised, ranked
from evaluation.variants import counted_labels

MOST_NAMED = 3
FROZEN = "the frozen model"
# Figures that may rank the entries otherwise: their words, their unit, and which end is best.
SECOND_MEASURES = {
    "mean_iou": ("highest mean IoU", "%", max),
    "count_error": ("lowest count error", "boxes a frame", min),
}


class Conclusion(NamedTuple):
    sentence: str
    details: list[str]
    chance: str  # what the word means; empty if nothing was compared

    @property
    def paragraphs(self) -> list[str]:
        return list(filter(None, [self.sentence, *self.details, self.chance]))


def conclude(compared: Sequence[Comparison], unfinished: Sequence[str] = ()) -> Conclusion:
    """`unfinished` names the replays that have runs still to make."""
    if len(compared) == 1:
        claim, evidence, details = _finding(compared[0])
        sentence = f"{claim}: {evidence}."
    else:
        sentence, details = _of_several(compared)
    if unfinished:
        sentence = f"so far, {sentence}"
    for name in unfinished:
        details += [f"The replay in {name} is unfinished, and only its finished runs count here."]
    methods = [entry for comparison in compared for entry in comparison.entries[1:]]
    chance = _chance(methods) if methods or len(compared) > 1 else ""
    return Conclusion(capitalised(sentence), details, chance)


def _chance(methods: Sequence[Entry]) -> str:
    seeded = any(len(entry.runs) > 1 for entry in methods)
    seeds = "A lead must also hold with every seed." if seeded else "Other seeds weren't tried."
    many = " Each gap is judged alone, so among many, one may pass by luck." * (len(methods) > 1)
    return (
        "Chance is the luck of which frames were scored. ± is a gap's 95 % interval, from up to "
        f"{BLOCKS} stretches of the same frames, and a gap no larger than that is within chance. "
        f"{seeds}{many}"
    )


def _finding(comparison: Comparison) -> tuple[str, str, list[str]]:
    """A claim, its evidence, and remarks. No method gets the credit for what labels earned."""
    claim, evidence, remarks = _of_methods(comparison)
    if not comparison.curves:
        return claim, evidence, remarks
    # With the most labels, since the best of several counts would be partly luck.
    best, *others = sorted(comparison.curves, key=lambda c: (-c[-1].labels, c[-1].score))
    untaught, taught = best[0], best[-1]
    effect = "lowers" if taught.beats(untaught) else "doesn't clearly lower"
    effect = "raises" if untaught.beats(taught) else effect
    remarks = [f"Without labels, {claim}: {evidence}.", *remarks]
    if others and (rival := others[0][-1]).labels == taught.labels:
        remarks.append(f"With as many labels each, {_evidence(taught, rival)}.")
    claim = f"teaching with {counted_labels(taught.labels)} {effect} the error of {_name(untaught)}"
    return claim, _evidence(taught, untaught), remarks


def _of_methods(comparison: Comparison) -> tuple[str, str, list[str]]:
    frozen = comparison.frozen
    methods = ranked([entry for entry in comparison.entries[1:] if not entry.labels])
    if not methods:
        return f"only {FROZEN} ran", f"{_measure(frozen)} is {frozen.score:.1f} %", []
    gainers = [entry for entry in methods if entry.beats(frozen)]
    losers = [entry for entry in methods if frozen.beats(entry)]
    leader, remarks = _fewest_parts(comparison, (gainers or methods)[0]), []
    others = [entry for entry in methods if entry is not leader]
    if gainers:
        rivals = _names([entry for entry in others if not leader.beats(entry)], "or")
        outcome = f"beats {FROZEN}, with no clear lead over {rivals}" if rivals else "wins"
        claim = f"{_name(leader)} {outcome}"
        if others:
            remarks.append(f"Beside the best other method, {_evidence(leader, others[0])}.")
    elif len(losers) == len(methods):
        claim = f"{FROZEN} wins"
    elif leader.verdict_over(frozen) is Verdict.TOO_FEW_FRAMES:
        claim = "there are too few frames to name a winner"
    else:
        claim = f"no method clearly beats {FROZEN}"
    if 0 < len(losers) < len(methods):
        remarks.append(f"Beyond chance, {FROZEN} is better than {_names(losers[::-1], 'and')}.")
    remarks += [*_part_by_part(comparison), *_second_measure(comparison)]
    return claim, _evidence(leader, frozen), remarks


def _fewest_parts(comparison: Comparison, best: Entry) -> Entry:
    """A part that adds nothing clear isn't named for the gain of those before it."""
    entry = best
    while (before := comparison.part_before(entry)) and before.beats(comparison.frozen):
        if best.beats(before):
            break
        entry = before
    return entry


def _part_by_part(comparison: Comparison) -> Iterator[str]:
    """A row holds all the parts before it, so its name alone doesn't say which one gained."""
    parts = [
        (e, b) for e in comparison.entries if not e.labels and (b := comparison.part_before(e))
    ]
    if earners := [entry for entry, before in parts if entry.beats(before)]:
        yield f"Part by part, the gain is beyond chance for {_names(earners, 'and')}."
    elif parts:
        yield "Part by part, no gain is beyond chance."


def _evidence(entry: Entry, other: Entry, names: tuple[str, str] | None = None) -> str:
    ours, theirs = names or (_name(entry), _name(other))
    ahead, behind = ranked([entry, other])
    measure, gap = _measure(entry), ahead.gain_over(behind)
    if round(gap.value, 1) == 0 and f"{entry.score:.1f}" == f"{other.score:.1f}":
        return f"{measure} is {entry.score:.1f} % for both {ours} and {theirs}"
    verdict = ahead.verdict_over(behind)
    spread = f" ± {gap.spread:.1f}" if gap.spread and verdict is not Verdict.TOO_FEW_FRAMES else ""
    return (
        f"{measure} is {entry.score:.1f} % for {ours} and {other.score:.1f} % for {theirs}, and "
        f"the gap of {gap.value:.1f}{spread} points {verdict.value}"
    )


def _second_measure(comparison: Comparison) -> Iterator[str]:
    for key, (words, unit, best_of) in SECOND_MEASURES.items():
        if comparison.frozen.has(key):
            scores = [round(entry.mean(key), 1) for entry in comparison.entries]
            best = best_of(scores)
            firsts = [e for e, s in zip(comparison.entries, scores, strict=True) if s == best]
            frozen = "" if scores[0] == best else f", against {scores[0]:.1f} for {FROZEN}"
            yield f"The {words} is {best:.1f} {unit}, for {_names(firsts, 'and')}{frozen}."


def _of_several(compared: Sequence[Comparison]) -> tuple[str, list[str]]:
    """The sentence and the details."""
    where, details = defaultdict(list), []
    for comparison in compared:
        claim, evidence, remarks = _finding(comparison)
        where[claim].append(_heading(comparison))
        details.append(" ".join([f"{_heading(comparison)}: {claim}; {evidence}.", *remarks]))
    details += _between_models(compared)
    if len(where) == 1:
        return f"in each of the {len(compared)} set-ups, {claim}.", details
    parts = "; ".join(
        f"{claim} ({names[0] if len(names) == 1 else f'in {len(names)} of them'})"
        for claim, names in where.items()
    )
    which = f": {parts}" if len(where) <= MOST_NAMED else ""
    return f"the result differs between the {len(compared)} set-ups{which}.", details


def _between_models(compared: Sequence[Comparison]) -> Iterator[str]:
    """Set-ups that were scored on the same frames can be paired too."""
    alike = defaultdict(list)
    for comparison in compared:
        alike[comparison.frames].append(comparison)
    for group in (group for group in alike.values() if len(group) > 1):
        first, second, *_ = sorted(group, key=lambda c: -c.best.accuracy())
        ours, theirs = (f"{_name(c.best)} ({_heading(c)})" for c in (first, second))
        evidence = _evidence(first.best, second.best, (ours, theirs))
        yield f"Of the two best set-ups on the same frames, {evidence}."


def _heading(comparison: Comparison) -> str:
    return comparison.full_title("") or "given order"


def _measure(entry: Entry) -> str:
    return "the share of wrong pixels" if entry.has("mean_iou") else entry.measure.name


def _name(entry: Entry) -> str:
    """In quotes, since a name may be several words."""
    return FROZEN if entry.is_frozen else f'"{entry.name}"'


def _names(entries: Sequence[Entry], conjunction: str) -> str:
    names = list(map(_name, entries))
    if len(names) > MOST_NAMED:
        names[MOST_NAMED - 1 :] = [f"{len(names) - MOST_NAMED + 1} others"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
