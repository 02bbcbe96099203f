"""Teaching through the server, by the review and by /feedback, and with a classifier."""

import signal
from collections import Counter

import pytest

from m2a import Frame
from m2a.media import encode_png
from tests.m2a.test_teaching import COLOURS, tinted
from tests.service.test_review import kept, label
from tests.support.libraries import LABELS
from tests.support.models import wrecked_snapshot
from tests.support.processes import Server
from tests.support.traffic import GATE, save_namer, send, street, totals, walk


def frames(count, start=0):
    """The classes in turn, each with a colour of its own."""
    return [encode_png(tinted(COLOURS[n % 4], 1, start + n)[0]) for n in range(count)]


def right(stream):
    answers = stream.predict(frames(16, 500), adapt=False)["predictions"]
    return sum(each["label"] == LABELS[n % 4] for n, each in enumerate(answers))


def label_first(stream, **query):
    [frame] = kept(stream, limit=1, **query)
    return label(stream, frame, LABELS[frame["number"] % 4])


def feedback(stream, images, labels, **query):
    files = [("files", image) for image in images]
    return stream.call("POST", "/feedback", query, files=files, data={"labels": labels})


def test_asked_for_labels_teach_and_count_for_the_accuracy_only_once_the_sample_passes_them(server):
    stream = server.stream(review_frames=40, budget=0)
    stream.predict(frames(40))
    assert right(stream) < 10
    asked = [label_first(stream, **{"for": "teaching"}) for _ in range(12)]
    state = stream.state()
    assert (right(stream), state["teaching"]["labels"], state["accuracy"]) == (16, 12, None)
    assert "asked for" in state["review"]["sentence"]
    kept(stream, **{"for": "teaching"})  # a whole list makes no frame of the sample an asked one
    last = max(label_first(stream, labelled=False)["id"] for _ in range(14))
    accuracy = stream.state()["accuracy"]
    assert accuracy["labelled"] == 14 + sum(frame["id"] < last for frame in asked)
    assert accuracy["served"] > 0.85
    assert accuracy["frozen"] < 0.7
    assert server.metric("m2a_labelled_frames", stream=stream.name) == accuracy["labelled"]
    assert stream.call("GET", "/review", {"for": "teaching", "labelled": True}).status_code == 400


def test_a_frames_own_label_is_obeyed_but_never_counts_as_a_right_answer(server):
    stream, [image] = server.stream(review_frames=4, budget=0), frames(1)
    served = stream.predict([image])["predictions"][0]["label"]
    [frame], other = kept(stream), next(each for each in LABELS if each != served)

    def answer():
        return stream.predict([image], adapt=False)["predictions"][0]["label"]

    assert (label(stream, frame, other, teach=False)["teaches"], answer()) == (False, served)
    assert (label(stream, frame, other)["answer"], answer()) == (served, other)
    feedback(stream, [image], [other]).raise_for_status()
    assert stream.state()["accuracy"]["served"] == 0
    label(stream, frame, None)
    assert answer() == served
    for forgetting in (("POST", "/reset"), ("DELETE", "/teaching")):
        label(stream, frame, other)
        assert (stream.ok(*forgetting)["teaching"]["waiting"], answer()) == (1, served)
        assert (stream.ok("POST", "/teaching")["teaching"]["waiting"], answer()) == (0, other)
    for route in (f"/review/{frame['id']}", "/review"):
        stream.ok("DELETE", route)
        assert answer() == served
        stream.predict([image])
        label(stream, kept(stream)[0], other)


@pytest.mark.parametrize("guard", [True, False])
def test_labels_given_under_wrecked_weights_teach_the_model_that_takes_over(stream, vit, guard):
    wrecked = wrecked_snapshot(vit, budget=0, review_frames=24, guard=guard)
    stream.ok("POST", "/restore", content=wrecked)
    stream.predict(frames(24))
    for _ in range(24):
        label_first(stream, labelled=False)
    if not guard:
        stream.ok("PATCH", "/settings", json={"method": "tent"})
    assert right(stream) == 16


def test_feedback_teaches_an_own_class_which_a_sibling_gets_and_a_deletion_forgets(server):
    stream, sibling = server.stream(budget=0), server.stream()
    stream.predict(frames(16))
    violet = list(map(encode_png, tinted("violet", 6)))
    assert feedback(stream, violet[:1], ["a/b"]).status_code == 400
    assert stream.ok("POST", "/classes", json={"name": "a/b"})["classes"] == [*LABELS, "a/b"]
    assert stream.call("POST", "/classes", json={"name": "Cod"}).is_client_error
    feedback(stream, violet[:5], ["a/b"] * 5, teach=False).raise_for_status()
    assert stream.state()["teaching"]["labels"] == 0
    feedback(stream, violet[:5], ["a/b"] * 5).raise_for_status()
    snapshot = stream.ok("POST", "/snapshots", {"frames": False})["id"]
    sibling.ok("POST", "/restore", {"snapshot": snapshot, "only": "weights"})
    for each in (stream, sibling):
        assert each.predict(violet[5:])["predictions"][0]["label"] == "a/b"
    assert server.metric("m2a_answers_total", stream=stream.name, **{"class": "a/b"}) == 1
    assert stream.ok("DELETE", "/classes/A%2Fb") == {"classes": LABELS, "own": []}
    assert stream.predict(violet[5:])["predictions"][0]["label"] in LABELS
    assert stream.call("DELETE", "/classes/cod").status_code == 404


def test_labels_outlast_a_kill_and_are_fitted_again_for_a_new_model(tiny, tmp_path):
    with Server(tiny["vit"], tmp_path, "--budget", 0).ready() as server:
        tank = server.stream("tank", review_frames=24)
        tank.predict(frames(24))
        for _ in range(20):
            label_first(tank, labelled=False)
        before = tank.state()["accuracy"]
    with Server(tiny["vit"], tmp_path, "--budget", 0).ready() as server:
        tank = server.stream("tank")
        assert (right(tank), tank.state()["accuracy"]) == (16, before)
    with Server(tiny["retrained"], tmp_path, "--budget", 0).ready() as server:
        assert right(server.stream("new")) < 10
        assert len(kept(server.stream("tank"), **{"for": "teaching"})) == 4
        assert right(server.stream("tank")) == 16


def test_a_classifier_has_its_own_flags_and_one_label_names_a_whole_track(squares, tmp_path):
    flags = ["--classifier", f"fish={save_namer(tmp_path)}", "--labels", "r,g,b"]
    flags += ["--labels", "fish=cod,eel,ray", "--review-frames", 10]
    with Server(squares, tmp_path / "state", *flags).ready() as server:
        gate, way = server.stream("gate", lines=GATE), walk(1000, steps=21)
        assert server.http.get("/model").json()["classifier"]["labels"] == ["cod", "eel", "ray"]
        [box] = send(gate, way[:4])[-1]["boxes"]
        [frame] = kept(gate)
        assert (box["label"], box["detected_as"]) == (frame["served"], "r") == ("cod", "r")
        assert gate.ok("GET", f"/review/{frame['id']}/answers")["size"] == [16, 16]
        gate.ok("POST", "/classes", json={"name": "perch"})
        assert label(gate, frame, "Perch")["track"] == box["track"]
        events = [event for each in send(gate, way[4:]) for event in each["events"]]
        assert [event["label"] for event in events] == ["perch"]

        still = [Frame(street(green=0.2), 1100 + n / 5) for n in range(4)]
        assert send(gate, still[:2])[-1]["counts"] == {"eel": 1}
        label(gate, kept(gate, labelled=False)[0], "nothing")
        assert Counter(len(each["boxes"]) for each in send(gate, still[2:])) == {0: 2}
        assert server.metric("m2a_crossings_total", **{"class": "perch"}) == 1
        assert gate.call("GET", "/review/export").is_success
        server.stop(signal.SIGTERM)
    with Server(squares, tmp_path / "state", *flags).ready() as server:
        gate = server.stream("gate")
        send(gate, [*walk(1200), *walk(1300, colour="green"), *walk(1400, colour="blue")])
        counts = totals(gate.ok("GET", "/counts", {"since": 0, "until": 2000})["counts"])
        assert counts == {("gate", "in", "perch"): 2, ("gate", "in", "ray"): 1}
