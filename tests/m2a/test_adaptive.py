"""The default budget, which spends while learning pays."""

import pytest

from m2a import Stream
from m2a.budget import CHECK_FRAMES, FULL_FRAMES
from tests.support.scenes import murky_scenes, scenes

QUIET = {"guard_without": "hesitation", "learning_rate": 1e-5, "class_balance": "off"}


def learned(stream, images):
    """How many views took part in the step."""
    before = stream.stats
    stream.predict(images)
    assert stream.stats.step == before.step + 1
    return stream.stats.backward_passes - before.backward_passes


def settled(model, size):
    stream = Stream(model, **QUIET)
    views = [learned(stream, scenes(size, start=n)) for n in range(0, 3 * CHECK_FRAMES, size)]
    return stream, views


def test_it_spends_less_and_less_until_the_scene_changes(model):
    stream, views = settled(model, 16)
    assert stream.settings.budget == "adaptive"
    assert (views[0], views[2], views[-1]) == (3 * 12, 3 * 4, 3 * 1)
    after = [learned(stream, murky_scenes(FULL_FRAMES, start=16 * n)) for n in range(2)]
    assert after == [3 * 12, 3 * 4]


def test_a_settled_camera_still_steps_on_each_small_batch(model):
    _, views = settled(model, 4)
    assert sorted(set(views[-16:])) == [1, 3]
    assert sum(views[-16:]) == pytest.approx(16 * 1.5, abs=2)


def test_a_scene_that_keeps_changing_cannot_have_the_full_step_all_the_time(model):
    stream = Stream(model, **QUIET)
    views = [learned(stream, (scenes, murky_scenes)[n % 2](16, start=16 * n)) for n in range(18)]
    assert 2 <= views.count(3 * 12) <= 4


def test_a_batch_of_repeats_costs_nothing_and_a_snapshot_keeps_the_effort(model, tmp_path):
    stream, _ = settled(model, 16)
    for _ in range(2):
        before = stream.stats.step
        stream.predict(scenes(1) * 4)
    assert stream.stats.step == before
    stream.save(tmp_path / "saved")
    (restored := Stream(model)).restore(tmp_path / "saved")
    assert restored.state.effort == stream.state.effort
    assert restored.state.effort.is_settled


def test_without_the_guard_the_step_is_whole_unless_the_budget_is_set(vit):
    assert Stream(vit, guard=False).settings.budget == 1
    assert Stream(vit, guard=False, budget="adaptive").settings.budget == "adaptive"
