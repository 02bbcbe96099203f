from itertools import accumulate

import pytest

from service.silence import Pace


def allowed_after(*gaps):
    pace = Pace()
    for now in accumulate(gaps, initial=0):
        pace.note(now)
    return pace.allowed


@pytest.mark.parametrize(
    ("gaps", "seconds"),
    [
        ([0.5] * 20, 11.5),
        ([60] * 20, 190),
        ([3600] * 2, 10810),
        ([0.01] * 30, 900),  # a script's burst is no pace
        ([0.5] * 20 + [3600] + [0.5] * 100, 11.5),  # nor is an outage
        (([0.5] * 20 + [300]) * 2 + [0.5] * 20, 900),  # this one waits for motion
    ],
)
def test_silence_is_judged_from_the_pace(gaps, seconds):
    assert allowed_after(*gaps) == pytest.approx(seconds, abs=0.1)
