"""Holding out validation frames that aren't near-copies of training frames."""

import random
from collections import Counter, defaultdict
from itertools import pairwise
from unicodedata import normalize

from m2a.data.samples import Sample
from m2a.errors import DataError

VALIDATION_SHARE = 0.15
STRETCHES = 8


def split_off_ends(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Hold out the end of each class. Neighbours then meet only where a class is cut."""
    by_class = defaultdict(list)
    for sample in samples:
        by_class[_class_of(sample)].append(sample)
    training, validation = [], []
    for members in by_class.values():
        kept = max(1, len(members) - max(1, round(VALIDATION_SHARE * len(members))))
        training += members[:kept]
        validation += members[kept:]
    return training, validation


def split_off_stretches(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """For frames of no one class: hold out the end of each of a few equal stretches."""
    count = min(STRETCHES, int(VALIDATION_SHARE * len(samples))) or 1
    cuts = pairwise(len(samples) * place // count for place in range(count + 1))
    halves = [split_off_ends(samples[start:end]) for start, end in cuts]
    return [s for kept, _ in halves for s in kept], [s for _, held in halves for s in held]


def split_by_group(
    samples: list[Sample], column: str, seed: int
) -> tuple[list[Sample], list[Sample]]:
    """Hold out whole groups until each class has its share, but never a class's last group."""
    column = column.strip().lower()
    groups = defaultdict(list)
    for sample in samples:
        columns = {"folder": str(sample.path.parent)} | sample.columns
        if not columns.get(column):
            known = ", ".join(columns)
            raise DataError(f"{sample.path} has no {column!r} to group by; it has: {known}")
        groups[normalize("NFC", columns[column])].append(sample)
    order = list(groups.values())
    random.Random(seed).shuffle(order)
    total, held = Counter(map(_class_of, samples)), Counter[str]()
    training, validation = [], []
    for group in order:
        counts = Counter(map(_class_of, group))
        wanted = any(held[name] < VALIDATION_SHARE * total[name] for name in counts)
        if wanted and all(held[name] + count <= total[name] / 2 for name, count in counts.items()):
            validation += group
            held += counts
        else:
            training += group
    return training, validation


def _class_of(sample: Sample) -> str:
    return sample.truth if isinstance(sample.truth, str) else ""
