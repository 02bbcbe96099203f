from dataclasses import replace

import numpy as np
import pytest

from m2a.tracking import matching
from m2a.tracking.places import Places
from m2a.tracking.tracker import Tracker
from tests.m2a.test_tracking import boxes_at


def numbers_in_a_crowd(seed):
    """Things of many sizes and speeds, which are sometimes hidden and sometimes leap."""
    random, tracker, numbers = np.random.default_rng(seed), Tracker.start(1, Places({}, {})), []
    centres, steps = random.random((80, 2)), random.normal(0, 0.01, (80, 2))
    sides = random.uniform(0.01, 0.02 * seed, (80, 2))
    for frame in range(20):
        centres += steps + random.normal(0, 0.1, (80, 2)) * (random.random((80, 1)) < 0.1)
        seen = random.random(80) < 0.85
        boxes = replace(boxes_at(centres[seen]), sides=sides[seen] * random.uniform(0.8, 1.2))
        tracker, rows, _ = tracker.step(boxes, frame / 5)
        numbers.append(tracker.tracks["number"][rows[rows >= 0]].tolist())
    return numbers


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_passing_over_distant_pairs_changes_no_track(monkeypatch, seed):
    numbers = numbers_in_a_crowd(seed)
    assert len(set(numbers[0]) & set(numbers[5])) > 30
    monkeypatch.setattr(matching, "FEW_PAIRS", np.inf)
    assert numbers_in_a_crowd(seed) == numbers
