import pytest

from evaluation.speed.features import TOO_FAST, measure
from evaluation.speed.features.costs import Cost, Feature, grows_too_fast, growth


def test_a_feature_is_measured_at_two_sizes_through_a_server():
    (name, row), (last, _) = measure(["review-labels"], scale=0.02)
    assert (name, last, row["size"]) == ("review-labels", TOO_FAST, 2)
    assert row["ms at 10×"] > 0
    assert row.keys() >= {"ms", "× time", "MB", "MB at 10×", "× memory"}


@pytest.mark.parametrize(("power", "is_too_fast"), [(1, False), (2, True)])
def test_a_large_fixed_cost_hides_no_growth(monkeypatch, tmp_path, power, is_too_fast):
    monkeypatch.setattr("evaluation.speed.features.costs._cost", lambda job: job())
    feature = Feature(lambda _, size: lambda: Cost(1e6 + size**power, 0), usual=10)
    assert grows_too_fast(growth(feature, tmp_path, 1)) == is_too_fast
