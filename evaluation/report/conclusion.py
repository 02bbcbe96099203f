"""What a report's figures come to, in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evaluation.report import chance
from evaluation.report.chance import Verdict, beats, judge
from evaluation.report.entries import Comparison, Entry, ranked
from evaluation.report.measures import capitalised

MOST_NAMED = 3
FROZEN = "the frozen model"
# Figures that may rank the entries otherwise: their words, their unit, and which end is best.
SECOND_MEASURES = {
    "mean_iou": ("highest mean IoU", "%", max),
    "mean_count_error": ("lowest count error", "boxes a frame", min),
}


@dataclass(frozen=True)
class Conclusion:
    sentence: str
    details: list[str]
    chance: str  # what the word means; empty if nothing was compared

    @property
    def paragraphs(self) -> list[str]:
        return list(filter(None, [self.sentence, *self.details, self.chance]))


@dataclass(frozen=True)
class Finding:
    """Of one comparison."""

    claim: str
    evidence: str
    remarks: list[str]


def conclude(compared: Sequence[Comparison], unfinished: Sequence[str] = ()) -> Conclusion:
    """`unfinished` names the replays that have runs still to make."""
    findings = list(map(_finding, compared))
    if len(findings) == 1:
        sentence, details = f"{findings[0].claim}: {findings[0].evidence}.", findings[0].remarks
    else:
        sentence = _overall(compared, findings)
        details = [
            " ".join([f"{_heading(c)}: {found.claim}; {found.evidence}.", *found.remarks])
            for c, found in zip(compared, findings, strict=True)
        ]
        details += _between_models(compared)
    if unfinished:
        sentence = f"so far, {sentence}"
        details += [
            f"The replay in {name} is unfinished, and only its finished runs count here."
            for name in unfinished
        ]
    methods = [entry for comparison in compared for entry in comparison.entries[1:]]
    explanation = chance.explanation(
        seeded=any(len(entry.runs) > 1 for entry in methods), many_methods=len(methods) > 1
    )
    anything_compared = bool(methods) or len(compared) > 1
    return Conclusion(capitalised(sentence), details, explanation if anything_compared else "")


def _finding(comparison: Comparison) -> Finding:
    frozen, methods = comparison.frozen, ranked(comparison.entries[1:])
    if not methods:
        return Finding(f"only {FROZEN} ran", f"{_measure(frozen)} is {frozen.score:.1f} %", [])
    gainers = [entry for entry in methods if beats(entry, frozen)]
    losers = [entry for entry in methods if beats(frozen, entry)]
    leader, remarks = (gainers or methods)[0], []
    others = [entry for entry in methods if entry is not leader]
    if gainers:
        claim = f"{_name(leader)} wins"
        if rivals := [entry for entry in others if not beats(leader, entry)]:
            claim = (
                f"{_name(leader)} beats {FROZEN}, with no clear lead over {_names(rivals, 'or')}"
            )
        if others:
            remarks.append(f"Beside the best other method, {_evidence(leader, others[0])}.")
    elif len(losers) == len(methods):
        claim = f"{FROZEN} wins"
    elif judge(leader, frozen) is Verdict.TOO_FEW_FRAMES:
        claim = "there are too few frames to name a winner"
    else:
        claim = f"no method clearly beats {FROZEN}"
    if 0 < len(losers) < len(methods):
        remarks.append(f"Beyond chance, {FROZEN} is better than {_names(losers[::-1], 'and')}.")
    return Finding(claim, _evidence(leader, frozen), [*remarks, *_second_measure(comparison)])


def _evidence(entry: Entry, other: Entry, names: tuple[str, str] | None = None) -> str:
    ours, theirs = names or (_name(entry), _name(other))
    ahead, behind = ranked([entry, other])
    measure, gap = _measure(entry), ahead.gain_over(behind)
    if round(gap.value, 1) == 0 and f"{entry.score:.1f}" == f"{other.score:.1f}":
        return f"{measure} is {entry.score:.1f} % for both {ours} and {theirs}"
    verdict = judge(ahead, behind)
    spread = f" ± {gap.spread:.1f}" if gap.spread and verdict is not Verdict.TOO_FEW_FRAMES else ""
    return (
        f"{measure} is {entry.score:.1f} % for {ours} and {other.score:.1f} % for {theirs}, and "
        f"the gap of {gap.value:.1f}{spread} points {verdict.value}"
    )


def _second_measure(comparison: Comparison) -> Iterator[str]:
    for key, (words, unit, best_of) in SECOND_MEASURES.items():
        if comparison.has(key):
            scores = [round(entry.mean(key), 1) for entry in comparison.entries]
            best = best_of(scores)
            firsts = [e for e, s in zip(comparison.entries, scores, strict=True) if s == best]
            frozen = "" if scores[0] == best else f", against {scores[0]:.1f} for {FROZEN}"
            yield f"The {words} is {best:.1f} {unit}, for {_names(firsts, 'and')}{frozen}."


def _overall(compared: Sequence[Comparison], findings: Sequence[Finding]) -> str:
    where = defaultdict(list)
    for comparison, finding in zip(compared, findings, strict=True):
        where[finding.claim].append(_heading(comparison))
    if len(where) == 1:
        return f"in each of the {len(findings)} set-ups, {findings[0].claim}."
    opening = f"the result differs between the {len(findings)} set-ups"
    if len(where) > MOST_NAMED:
        return f"{opening}."
    parts = [
        f"{claim} ({names[0] if len(names) == 1 else f'in {len(names)} of them'})"
        for claim, names in where.items()
    ]
    return f"{opening}: {'; '.join(parts)}."


def _between_models(compared: Sequence[Comparison]) -> Iterator[str]:
    """Set-ups that were scored on the same frames can be paired too."""
    alike = defaultdict(list)
    for comparison in compared:
        alike[comparison.frames].append(comparison)
    for group in (group for group in alike.values() if len(group) > 1):
        first, second, *_ = sorted(group, key=lambda c: -c.measure.as_accuracy(c.best.score))
        ours, theirs = (f"{_name(c.best)} ({_heading(c)})" for c in (first, second))
        evidence = _evidence(first.best, second.best, (ours, theirs))
        yield f"Of the two best set-ups on the same frames, {evidence}."


def _heading(comparison: Comparison) -> str:
    return comparison.full_title("") or "given order"


def _measure(entry: Entry) -> str:
    return "the share of wrong pixels" if "mean_iou" in entry.runs[0] else entry.measure.name


def _name(entry: Entry) -> str:
    """In quotes, since a name may be several words."""
    return FROZEN if entry.is_frozen else f'"{entry.name}"'


def _names(entries: Sequence[Entry], conjunction: str) -> str:
    names = list(map(_name, entries))
    if len(names) > MOST_NAMED:
        names[MOST_NAMED - 1 :] = [f"{len(names) - MOST_NAMED + 1} others"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
