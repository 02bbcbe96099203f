"""A classifier names a detector's tracks."""

from dataclasses import replace

import numpy as np
import pytest

from m2a import Frame, M2AError, Stream, load_model
from m2a.naming.crops import MOST_AT_ONCE
from tests.support.scenes import scenes
from tests.support.traffic import GATE, PEN, save_namer, street, walk


@pytest.fixture(scope="module")
def pair(squares, tmp_path_factory):
    namer = load_model(save_namer(tmp_path_factory.mktemp("namer")))
    return lambda **settings: Stream(load_model(squares), classifier=namer, **settings)


def one_by_one(stream, frames):
    return [stream.predict(frame)[0] for frame in frames]


def test_boxes_zones_and_crossings_have_the_classifiers_name_from_a_few_crops(pair):
    stream, at_once = pair(lines=GATE, zones=PEN), pair(lines=GATE, zones=PEN)
    found = one_by_one(stream, frames := walk(steps=21))
    boxes = [box for each in found for box in each.boxes]
    assert {(box.label, box.detected_as, box.track) for box in boxes} == {("snapper", "red", 1)}
    assert (found[10].counts, found[10].zones) == ({"snapper": 1}, {"pen": {"snapper": 1}})
    assert stream.counts == {
        (place, way, "snapper"): 1 for place, way in [("gate", "in"), ("pen", "in"), ("pen", "out")]
    }
    assert at_once.predict(frames) == found
    assert stream.stats.classifier.frames == at_once.stats.classifier.frames == 2


def test_what_comes_back_on_a_settled_track_is_looked_at_again(pair):
    stream = pair()
    one_by_one(stream, [Frame(street(red=0.5), n / 5) for n in range(6)])
    one_by_one(stream, [Frame(street(), n / 5) for n in range(6, 13)])
    [back] = stream.predict(Frame(street(red=0.5), 13 / 5))
    assert (back.boxes[0].track, stream.stats.classifier.frames) == (1, 3)


def test_nothing_silences_a_false_box_on_later_tracks_too(pair):
    stream = pair(lines=GATE)
    one_by_one(stream, walk(colour="green"))
    [box] = stream.predict(frame := walk(100)[2])[0].boxes
    stream.teach(frame.image.crop(box.box), "nothing")
    found = one_by_one(stream, [*walk(200), *walk(300, colour="blue")])
    assert {box.label for each in found for box in each.boxes} == {"tang"}
    assert [label for _, _, label in stream.counts] == ["wrasse", "tang"]


def test_a_snapshot_keeps_the_votes_and_opens_with_another_classifier_or_none(pair, vit, tmp_path):
    stream, frames = pair(lines=GATE, own_classes=["eel"]), walk(steps=21)
    one_by_one(stream, frames[:5])
    stream.teach(street(), "eel")
    stream.save(tmp_path / "s")
    (restored := pair()).restore(tmp_path / "s")
    assert one_by_one(restored, frames[5:]) == one_by_one(stream, frames[5:])
    assert (restored.stats.classifier.frames, restored.stats.teaching.labels) == (2, 1)
    for classifier, labels in ((vit, vit.labels), (None, ["red"])):
        other = Stream(load_model(stream.model.name), classifier=classifier)
        other.restore(tmp_path / "s")
        one_by_one(other, frames[5:])
        assert [label in labels for _, _, label in other.counts] == [True]
        other.save(tmp_path / "other")
        restored.restore(tmp_path / "other")
        assert (restored.stats.classifier.frames, restored.stats.teaching.labels) == (0, 1)


def test_crops_are_of_their_own_frames_though_a_generator_refills_one_array(pair):
    def refilled(buffer):
        for picture in (street(red=0.5), street(green=0.5)):
            buffer[:] = picture
            yield buffer

    found = pair().predict(refilled(np.array(street())))
    assert [each.counts for each in found] == [{"snapper": 1}, {"wrasse": 1}]


def test_the_classifiers_doubt_is_the_streams(pair):
    stream = pair()
    own = stream.state.classifier
    stream.state = replace(
        stream.state, classifier=replace(own, guard=replace(own.guard, doubtful=True))
    )
    assert stream.stats.guard.verdict == "doubtful"


def test_the_classifier_learns_by_itself_in_steps_of_a_bounded_size(tiny, resnet):
    settings = {"budget": 1, "threshold": 0, "tracking": "off", "suppress": "off"}
    stream = Stream(load_model(tiny["detector"]), classifier=resnet, **settings)
    found = [box for each in stream.predict(scenes(8, size=(96, 96))) for box in each.boxes]
    assert {box.label for box in found} <= set(resnet.labels)
    assert stream.stats.classifier.frames == len(found) > MOST_AT_ONCE
    assert 0 < stream.state.classifier.learned_frames <= MOST_AT_ONCE


def test_a_test_photo_is_named_and_changes_nothing(pair):
    stream = pair()
    stream.predict([frame.image for frame in walk()])
    before = stream.state
    assert stream.predict(street(blue=0.5), adapt=False)[0].counts == {"tang": 1}
    assert stream.state is before


def test_only_a_classifier_names_only_a_detector(vit, squares):
    detector = load_model(squares)
    for model, classifier in ((vit, vit), (detector, detector), (detector, "vit")):
        with pytest.raises(M2AError, match="classifier"):
            Stream(model, classifier=classifier)
