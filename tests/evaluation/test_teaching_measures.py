"""What labels and naming earn on real fish, by the measures that the docs give."""

from statistics import fmean

import pytest

from evaluation.teaching import operators
from evaluation.teaching.__main__ import naming, recorded
from m2a import load_model
from m2a.data.samples import find_samples


@pytest.fixture(scope="module")
def fish(fish_model, data):
    return load_model(fish_model), find_samples(data / "fish/stream/frames.csv")


def test_asked_for_labels_take_away_errors_in_murk_and_wrong_ones_add_none(fish):
    model, samples = fish
    recording = recorded(model, samples[:500], murk=True, method="source", teaching="on")
    untaught = recording.error()
    assert recording.error(operators.as_asked(recording, 30, seed=0)) < 0.7 * untaught
    slipping = (operators.at_random(recording, 10, seed, slips=True) for seed in range(8))
    assert fmean(map(recording.error, slipping)) < untaught
    memory, accuracy = operators.as_on_the_page(recording, recording, 30, seed=0)
    low, high = accuracy.served_interval
    assert low < 1 - recording.error(memory) / 100 < high


def test_real_tracks_are_named_from_under_a_third_of_their_boxes(fish):
    model, samples = fish
    passes = list(naming(model, samples[:100], murk=False, draws=1))[-1]
    assert 0 < sum(float(word) for word in passes.split() if word[0].isdigit()) < 1 / 3
