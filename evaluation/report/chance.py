"""Whether one entry's lead over another is more than luck."""

from enum import Enum

from evaluation.report.entries import BLOCKS, Entry

# With fewer, luck alone puts one side ahead in every block more than one time in 20.
LEAST_BLOCKS = 6
# A segmenter's frame errors are stored in whole points, so a smaller gap may show no spread.
STORED_STEP = 1.0


class Verdict(Enum):
    BEYOND_CHANCE = "is beyond chance"
    WITHIN_CHANCE = "is within chance"
    SEEDS_DISAGREE = "doesn't hold with every seed"
    TOO_FEW_FRAMES = "can't be told from chance on so few frames"


def judge(entry: Entry, other: Entry) -> Verdict:
    """Of the first one's lead. Figures are rounded first, so it agrees with what is printed."""
    if entry.blocks < LEAST_BLOCKS:
        return Verdict.TOO_FEW_FRAMES
    lead = entry.gain_over(other)
    if round(lead.value, 1) <= round(lead.spread or STORED_STEP, 1):
        return Verdict.WITHIN_CHANCE
    return Verdict.BEYOND_CHANCE if _leads_with_every_seed(entry, other) else Verdict.SEEDS_DISAGREE


def beats(entry: Entry, other: Entry) -> bool:
    return judge(entry, other) is Verdict.BEYOND_CHANCE


def explanation(*, seeded: bool, many_methods: bool) -> str:
    return " ".join(filter(None, [
        f"Chance is the luck of which frames were scored. ± is a gap's 95 % interval, from up to "
        f"{BLOCKS} stretches of the same frames, and a gap no larger than that is within chance.",
        "A lead must also hold with every seed." if seeded else "Other seeds weren't tried.",
        "Each gap is judged alone, so among many, one may pass by luck." if many_methods else "",
    ]))  # fmt: skip


def _leads_with_every_seed(entry: Entry, other: Entry) -> bool:
    """The interval is of the mean over seeds, which one lucky seed can carry."""

    def accuracy(side: Entry, seed: int) -> float:
        own = (run[side.measure.mean] for run in side.runs if run["seed"] == seed)
        return side.measure.as_accuracy(next(own, side.score))

    seeds = {run["seed"] for side in (entry, other) if len(side.runs) > 1 for run in side.runs}
    return all(accuracy(entry, seed) > accuracy(other, seed) for seed in seeds)
