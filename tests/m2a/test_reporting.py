"""`classes`, `class_thresholds` and `ignore`: which of a detector's boxes are reported."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline

from m2a import Settings, Stream, load_model
from m2a.errors import SettingsError
from m2a.media.framing import Framing
from m2a.media.polygons import contains
from m2a.results import Reporting
from m2a.settings_text import FROM_TEXT
from m2a.state.snapshot import read_snapshot, write_snapshot
from m2a.tasks import TASKS
from m2a.tasks.candidates import Candidates
from tests.support.scenes import scene

LEFT_HALF = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]
BOXES = [(0, 0.9, (0.1, 0.1, 0.3, 0.3)), (1, 0.6, (0.4, 0.5, 0.9, 0.7)), (0, 0.3, (0.6, 0, 1, 0.2))]


def reported(roi=None, threshold=0.5, **rules):
    classes, confidences, corners = (torch.tensor([each]) for each in zip(*BOXES, strict=True))
    logits = Candidates.with_one_class_each(confidences.logit(), classes, corners, 2).logits[0]
    framing, rules = Framing.of((200, 100), roi), Reporting(threshold, **rules)
    found = TASKS["detection"].read(logits, ["cod", "eel"], framing, rules, 1)
    assert sum(found.counts.values()) == len(found.boxes)
    return [round(box.confidence, 1) for box in found.boxes]


@pytest.fixture(scope="module")
def detr(tiny):
    return load_model(tiny["detector"])


def test_each_rule_leaves_out_its_own_boxes():
    assert reported() == [0.9, 0.6]
    assert reported(classes=["eel"]) == [0.6]
    assert reported(class_thresholds={"cod": 0.2, "eel": 0.7}) == [0.9, 0.3]
    assert reported(ignore=[LEFT_HALF]) == [0.6]  # it reaches in, but its centre is outside


def test_an_ignored_area_is_in_the_whole_frame_whatever_the_region():
    assert reported(roi=(0.5, 0, 1, 1), ignore=[LEFT_HALF]) == [0.9, 0.6]
    assert reported(roi=(0, 0, 0.5, 1), ignore=[LEFT_HALF]) == []


@given(st.integers(0, 1000), st.integers(3, 12))
def test_points_are_inside_a_polygon_as_matplotlib_has_it(seed, corners):
    random = np.random.default_rng(seed)
    polygon, points = random.random((corners, 2)), random.random((50, 2))
    assert (contains(polygon.tolist(), points) == Outline(polygon).contains_points(points)).all()


def test_classes_are_named_as_users_type_them_and_outlast_a_snapshot(detr):
    everything = Stream(detr, threshold=0).predict(scene(0))[0]
    index, name = everything.boxes[0].index, everything.boxes[0].label
    for typed in (name.upper(), index):
        stream = Stream(
            detr, threshold=1, classes=[typed], class_thresholds={typed: 0}, suppress="off"
        )
        stream.state = read_snapshot(detr, write_snapshot(detr, stream.state))
        assert stream.settings.classes == stream.settings.choices["classes"] == [name]
        assert stream.predict(scene(0))[0].counts == {name: everything.counts[name]}
    stream.change(classes=None, class_thresholds=None)
    assert stream.predict(scene(0))[0].boxes == []


def test_repeated_boxes_are_left_out_or_for_ap_ranked_lower():
    def read(**reporting):
        rows = [  # a car twice, as a truck too, a part of it, and a person in front of it
            (0, 0.9, [0.1, 0.1, 0.5, 0.5]),
            (0, 0.8, [0.15, 0.1, 0.55, 0.5]),
            (1, 0.7, [0.1, 0.1, 0.5, 0.52]),
            (0, 0.65, [0.1, 0.1, 0.2, 0.3]),
            (2, 0.6, [0.2, 0.1, 0.4, 0.5]),
        ]
        classes, confidences, corners = (torch.tensor([each]) for each in zip(*rows, strict=True))
        logits = Candidates.with_one_class_each(confidences.logit(), classes, corners, 3).logits[0]
        labels, how = ["car", "truck", "person"], Reporting(**reporting)
        found = TASKS["detection"].read(logits, labels, Framing((100, 100)), how, 1)
        return [round(box.confidence, 3) for box in found.boxes]

    assert read() == [0.9, 0.8, 0.7, 0.65, 0.6]
    assert read(suppresses=True) == read(suppresses=True, threshold=0.2) == [0.9, 0.6]
    assert read(suppresses=True, classes=["truck"]) == [0.7]
    assert read(suppresses=True, threshold=0) == [0.9, 0.6, 0.4, 0.35, 0.325]


def test_only_a_default_detector_suppresses_and_it_doesnt_learn_unless_asked(detr):
    streams = [Stream(detr), Stream(detr, budget=1), Stream(detr, guard=False)]
    assert [each.settings.budget for each in streams] == [0, 1, 1]
    streams.append(Stream(detr, method="source"))
    assert [each.settings.reporting(detr).suppresses for each in streams] == [1, 1, 0, 0]


def test_a_model_without_a_streams_classes_reports_its_own_and_keeps_the_choice(detr):
    settings = Settings.resolve({"classes": ["wrasse"], "class_thresholds": {"wrasse": 1}}, detr)
    assert (settings.classes, settings.class_thresholds) == (None, {})
    assert settings.choices["classes"] == ["wrasse"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"classes": ["wrasse"]}, "match none of the model's classes: 'wrasse'"),
        ({"classes": []}, "one or more class names"),
        ({"classes": "cod"}, "a list of"),
        ({"class_thresholds": {"cod": 60}}, "from 0 to 1"),
        ({"class_thresholds": {"wrasse": 0.5}}, "'wrasse'"),
        ({"ignore": np.array(3)}, "a list of polygons"),
        ({"ignore": LEFT_HALF}, "a list of polygons"),
        ({"ignore": [LEFT_HALF[:2]]}, "three or more points"),
        ({"ignore": [[[0, 0], [640, 0], [0, 480]]]}, "divide pixels"),
        ({"ignore": [[[0, 0], [0.5, 0.5], [1, 1]]]}, "one line"),
        ({"ignore": [[[0, 0], [float("nan"), 0], [1, 1]]]}, "from 0 to 1"),
        ({"ignore": [LEFT_HALF] * 65}, "at most 64"),
        ({"ignore": [LEFT_HALF * 64] * 64}, "at most 32 KB"),
        ({"ignore": [LEFT_HALF * 65]}, "at most 256"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_cause(detr, settings, cause):
    with pytest.raises(SettingsError, match=cause):
        Stream(detr, **settings)


def test_only_a_detector_takes_them(vit):
    with pytest.raises(SettingsError, match="ignore is for a detector"):
        Stream(vit, ignore=[LEFT_HALF])


@pytest.mark.parametrize(
    ("name", "texts", "value"),
    [
        ("classes", ["cod, sea bass", '["cod", "sea bass"]'], ["cod", "sea bass"]),
        ("class_thresholds", ["sea bass = .6,", '{"sea bass": 0.6}'], {"sea bass": 0.6}),
        ("ignore", ["0,0, .5,0, .5,1, 0,1;", str([LEFT_HALF])], [LEFT_HALF]),
    ],
)
def test_a_flag_takes_plain_text_or_json(name, texts, value):
    for text in texts:
        assert getattr(Settings(**{name: FROM_TEXT[name].parse(text)}), name) == value
