"""A stream keeps its user's choices, and everything else follows the defaults."""

from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

import m2a
from m2a import Frame, Settings, Stream
from m2a.errors import SettingsError
from m2a.state.snapshot import read_snapshot, write_snapshot
from tests.support.scenes import scene, scenes


def test_a_better_default_reaches_a_stored_stream_but_for_what_was_chosen(vit, monkeypatch):
    plain, pinned = Stream(vit, seed=3), Stream(vit, budget=1)  # which is the default, too
    files = [write_snapshot(vit, each.state) for each in (plain, pinned, Stream(vit, guard=False))]
    monkeypatch.setattr(type(vit.task), "defaults", {"budget": 0.25})
    plain, pinned, unguarded = (read_snapshot(vit, file).settings for file in files)
    assert (plain.budget, plain.choices) == (0.25, {"seed": 3})
    assert pinned.budget == unguarded.budget == 1


def test_a_choice_can_be_taken_back(vit):
    stream = Stream(vit, method="sar", learning_rate=0.5, views=2)
    stream.predict(scenes(4))
    assert stream.settings.rate_scaling == "none"
    stream.unset("learning_rate", "views")
    assert stream.settings == Stream(vit, method="sar").settings
    assert (stream.settings.choices, stream.stats.frames) == ({"method": "sar"}, 4)
    with pytest.raises(SettingsError, match="unknown setting 'view'"):
        stream.unset("view")


@pytest.mark.parametrize("method", ["tent", "roid"])
@pytest.mark.parametrize("choice", [{"learning_rate": 0.01}, {"optimizer": "sgd"}])
def test_taking_a_change_back_gives_the_methods_own_default(vit, method, choice):
    stream = Stream(vit, method=method)
    stream.change(**choice)
    stream.unset(*choice)
    assert stream.settings == Stream(vit, method=method).settings
    assert stream.settings.choices == {"method": method}


def test_taking_a_rate_back_keeps_the_weights(vit):
    stream = Stream(vit, method="tent", learning_rate=0.01)
    stream.predict(scenes(4))
    stream.unset("learning_rate")
    assert (stream.state.step, stream.settings.learning_rate) == (1, 1e-3)


def test_settings_that_are_all_written_back_choose_only_what_was_edited(vit):
    stream = Stream(vit, seed=3)
    stream.change(**asdict(stream.settings) | {"views": 2})
    assert stream.settings.choices == {"seed": 3, "views": 2}


CHANGES = [{"learning_rate": 0.01}, {"optimizer": "sgd"}, {"views": 2}, {"guard": False}]


@given(st.sampled_from(["m2a", "tent", "roid", "vida"]), st.permutations(CHANGES))
def test_a_change_moves_only_what_it_names(vit, method, changes):
    settings = Settings().changed({"method": method}, vit)
    for change in changes:
        expected = {name: v for name, v in vars(settings).items() if name != "_choices"} | change
        expected |= {} if expected["guard"] else {"budget": 1}  # which makes it the paper's method
        settings = settings.changed(change, vit)
        assert settings == Settings(**expected) == Settings.resolve(settings.choices, vit)


def test_frames_keep_their_times_until_they_are_learned_from(vit):
    stream = Stream(vit)
    answers = stream.predict([Frame(scene(0), 12.5), Frame(scene(1), 12.7)])
    assert stream.state.pending.frames.times == [12.5, 12.7]
    assert answers == Stream(vit).predict([scene(0), scene(1)])


def test_the_public_names_are_listed_and_each_is_there():
    assert {"Stream", "load_model", "read_video", "Frame", "Detections"} <= set(dir(m2a))
    assert all(getattr(m2a, name) for name in dir(m2a))
