"""A stream's status, the list of many, and what an operator does about them."""

import base64
import signal
import time
from io import BytesIO

import pytest
from PIL import Image, ImageEnhance

from evaluation.corruptions import corrupted_png
from m2a import Stream
from m2a.data.samples import find_samples
from m2a.media import encode_png
from m2a.state.snapshot import snapshot_file
from service.storage.folder import FolderStore
from service.storage.listing import save_key
from tests.support.models import wrecked_snapshot
from tests.support.processes import Server
from tests.support.scenes import murky_scenes, scene, scenes


def dark_scenes(count):
    return [ImageEnhance.Brightness(scene(n)).enhance(0.08) for n in range(count)]


def listed(server, **query):
    return server.http.get("/streams", params={"limit": 1000, **query}).json()


def opened(data_uri):
    return Image.open(BytesIO(base64.b64decode(data_uri.partition(",")[2])))


@pytest.mark.parametrize(
    ("corruption", "word"),
    [
        ("none", None),
        ("contrast", "foggy"),
        ("fog", "foggy"),
        ("gaussian_noise", "noisy"),
        ("defocus_blur", "blurred"),
    ],
)
def test_the_sentence_names_what_changed_in_real_frames(fish_server, data, corruption, word):
    stream = fish_server.stream(budget=0)
    paths = [sample.path for sample in find_samples(data / "fish/stream/frames.csv")[:960:40]]
    stream.predict([corrupted_png(p, corruption, 5) if word else p.read_bytes() for p in paths])
    state = stream.state()
    assert (state["status"], state["trouble"]) == (
        ("degraded", True) if word else ("healthy", False)
    )
    said = [each for each in ("foggy", "noisy", "blurred") if each in state["sentence"]]
    assert (said, "The frozen model answers" in state["detail"]) == ([word] * bool(word), True)


def test_list_state_and_metrics_agree_also_after_a_restart(tiny, vit, tmp_path):
    def told(server):
        rows = {row["stream"]: row for row in listed(server)["streams"]}
        for name, row in rows.items():
            assert server.metric("m2a_status", stream=name, status=row["status"]) == 1
            assert server.metric("m2a_status", stream=name) == 1
        return {name: (row["status"], row["sentence"]) for name, row in rows.items()}

    darkened = Stream(vit)
    darkened.predict(dark_scenes(4))
    for name, age in (("gone", 1000), ("old-dark", 10)):  # saves without the server's notes
        file = snapshot_file(vit, darkened.state, writer="x", last_frame=str(time.time() - age))
        FolderStore(tmp_path).create(save_key(name, vit.fingerprint, 1), file)
    with Server(tiny["vit"], tmp_path).ready() as server:
        server.stream("clear").predict(scenes(16))
        server.stream("dark").predict(map(encode_png, dark_scenes(16)))
        server.stream("murky").predict(map(encode_png, murky_scenes(16)))
        server.stream("new", seed=1)
        server.stream("plain", guard=False).predict(scenes(4))
        wrecked = server.stream("wrecked")
        wrecked.ok("POST", "/restore", content=wrecked_snapshot(vit, guard=False))
        wrecked.predict(scenes(16))
        for name in ("clear", "dark", "murky", "plain", "wrecked"):
            server.stream(name).state()  # which waits for its step
        history = wrecked.ok("GET", "/history")["history"]
        before = told(server)
        assert {name: status for name, (status, _) in before.items()} == {
            "clear": "healthy",
            "dark": "dark",
            "gone": "silent",
            "murky": "degraded",
            "new": "waiting",
            "old-dark": "dark",
            "plain": "unguarded",
            "wrecked": "collapsed",
        }
        server.stop(signal.SIGTERM)
    with Server(tiny["vit"], tmp_path).ready() as server:
        assert told(server) == before
        assert server.metric("m2a_streams") == 0  # none had to be loaded for that
        assert server.metric("m2a_streams_by_status", status="dark") == 2
        again = server.stream("wrecked").ok("GET", "/history")["history"]
        assert history
        assert again == [pytest.approx(moment, abs=1e-3) for moment in history]
        states = {name: server.stream(name).state() for name in before}
        assert {name: (s["status"], s["sentence"]) for name, s in states.items()} == before

        page, names = {"next": ""}, []
        while page["next"] is not None:
            page = listed(server, order="status", limit=3, after=page["next"])
            names += [row["stream"] for row in page["streams"]]
        assert " ".join(names) == "gone dark old-dark wrecked murky new plain clear"
        found = listed(server, search=" DARK", status="trouble")
        assert (len(found["streams"]), found["trouble"], found["counts"]["healthy"]) == (2, 2, 0)


def test_a_new_baseline_accepts_the_new_look_and_can_be_undone(stream):
    stream.predict(scenes(4))
    assert stream.call("POST", "/baseline/undo").status_code == 400
    stream.ok("POST", "/baseline")
    stream.predict(map(encode_png, murky_scenes(32)))
    before = stream.state()
    assert ("foggy" in before["sentence"], before["trouble"]) == (True, True)
    assert "foggy" not in stream.ok("POST", "/baseline")["sentence"]
    stream.ok("POST", "/baseline/undo")
    assert stream.state() == before


def test_an_uncalibrated_model_that_never_compares_takes_its_first_frames_as_usual(detector):
    stream = detector.stream(budget=0)
    stream.predict(scenes(64))
    assert stream.state()["status"] == "healthy"
    stream.predict(map(encode_png, murky_scenes(16)))
    assert "foggy" in stream.state()["sentence"]
    assert stream.ok("POST", "/baseline")["status"] == "healthy"
    assert stream.ok("POST", "/baseline/undo")["status"] == "degraded"


def test_the_live_view_is_the_cameras_last_frame_and_a_trial_leaves_no_trace(server, stream):
    assert stream.predict(scenes(1), trial=True)["predictions"]
    assert stream.name not in server.names()
    assert stream.call("GET", "/frame").status_code == 404
    frames = murky_scenes(8)
    reply = stream.predict(map(encode_png, frames))
    before = stream.state()
    for query in ({"trial": True}, {"adapt": False}):
        stream.predict(scenes(1), **query)
    live = stream.ok("GET", "/frame")
    assert opened(live["image"]).tobytes() == frames[-1].tobytes()
    assert live["prediction"]["label"] == reply["predictions"][-1]["label"]
    ranges = [opened(live[key]).convert("L").getextrema() for key in ("image", "equalised")]
    assert ranges[1][1] - ranges[1][0] > 2 * (ranges[0][1] - ranges[0][0])
    assert (stream.state(), server.metric("m2a_answers_total", stream=stream.name)) == (before, 8)
    stream.ok("DELETE", "/streams")
    assert stream.call("GET", "/frame").status_code == 404


def test_the_live_view_keeps_to_its_memory_and_class_counters_to_their_list(tiny, tmp_path):
    flags = ["--live-view-mb", 0.02, "--metric-classes", "COD"]
    with Server(tiny["vit"], tmp_path, *flags).ready() as server:
        watched, *others = [server.stream(seed=1) for _ in range(8)]
        watched.call("GET", "/frame")
        for each in (watched, *others):
            labels = [p["label"] for p in each.predict(scenes(12))["predictions"]]
            each.state()
        held = [each.call("GET", "/frame").is_success for each in (watched, others[0], each)]
        assert held == [True, False, True]
        each.predict(scenes(2), threshold=1)
        counts = {"cod": labels.count("cod"), "(other)": 12 - labels.count("cod"), "(uncertain)": 2}
        for name, count in counts.items():
            assert server.metric("m2a_answers_total", stream=each.name, **{"class": name}) == count
    with Server(tiny["vit"], tmp_path, "--live-view-mb", 0).ready() as server:
        server.stream("tank").predict(scenes(1))
        refusal = server.stream("tank").call("GET", "/frame")
        assert (refusal.status_code, "--live-view-mb" in refusal.text) == (404, True)


def test_a_detectors_boxes_are_counted_and_drawn_in_the_live_pictures_pixels(detector):
    stream = detector.stream(threshold=0.1)
    reply = stream.predict(scenes(1, size=(1280, 640)))["predictions"][0]
    stream.state()
    assert detector.metric("m2a_answers_total", stream=stream.name) == len(reply["boxes"])
    live = stream.ok("GET", "/frame")
    halved = [edge / 2 for edge in reply["boxes"][0]["box"]]
    assert live["prediction"]["boxes"][0]["box"] == pytest.approx(halved, abs=0.02)


def test_a_new_camera_takes_a_siblings_weights_alone(server):
    sibling, new = server.stream(guard=False, seed=1), server.stream(guard=False, family="pixel")
    for start in (0, 8, 16):
        sibling.predict(scenes(8, start))
    new.predict(scenes(4, 50))
    snapshot, before = sibling.ok("POST", "/snapshots"), new.state()
    assert snapshot["model"] == server.http.get("/model").json()["fingerprint"]
    after = new.ok("POST", "/restore", {"snapshot": snapshot["id"], "only": "weights"})
    kept = ("settings", "frames", "drift", "class_shares", "guard", "agreement")
    assert [after[key] for key in kept] == [before[key] for key in kept]
    answers = [each.predict(scenes(3, 90), adapt=False) for each in (sibling, new)]
    assert answers[0] | {"stream": new.name} == answers[1]

    other = server.stream(layers="all")
    refused = other.call("POST", "/restore", {"snapshot": snapshot["id"], "only": "weights"})
    assert (refused.status_code, "layers" in refused.text) == (409, True)


def test_settings_change_for_many_streams_or_for_none(server):
    def change(match, **settings):
        return server.http.patch("/streams", params={"match": match}, json=settings)

    streams = [server.stream(name, seed=3) for name in ("pond-1", "pond-2", "ponder")]
    assert change("pond-*", views=99).status_code == 400
    assert change("lake-*", views=2).status_code == 404
    assert change("pond-*", views=2).json() == {"changed": ["pond-1", "pond-2"], "failed": {}}
    settings = [each.state()["settings"] for each in streams]
    assert [(each["views"], each["seed"]) for each in settings] == [(2, 3), (2, 3), (3, 3)]


def test_a_camera_that_only_predicts_is_judged_and_its_blank_frames_are_uncertain(server, stream):
    def send(images, start):
        times = ",".join(str(start + number) for number in range(len(images)))
        reply = stream.predict(map(encode_png, images), adapt=False, times=times)
        return stream.state()["status"], reply["predictions"][-1].get("uncertain")

    assert send([scene(n) for n in range(4)], 0) == ("waiting", None)
    assert send([scene(n) for n in range(4, 12)], 4) == ("healthy", None)
    assert send([scene(3)] * 9, 12) == ("stuck", None)
    assert send([Image.new("RGB", (32, 32), "white")] * 3, 21) == ("blank", True)
    assert send(murky_scenes(16), 24) == ("degraded", None)
    assert (stream.state()["step"], stream.state()["equaliser"]["strength"]) == (0, 1)
    assert server.metric("m2a_status", stream=stream.name, status="degraded") == 1


def test_a_stream_follows_new_flags_in_all_that_it_has_not_chosen(tiny, tmp_path):
    with Server(tiny["vit"], tmp_path, "--threshold", 0.5, "--seed", 4).ready() as server:
        for stream in (server.stream("plain"), server.stream("own", threshold=0.5)):
            stream.predict(scenes(4))
        server.stop(signal.SIGTERM)
    with Server(tiny["vit"], tmp_path, "--threshold", 0.7).ready() as server:
        states = [server.stream(name).state() for name in ("plain", "own")]
    found = [(s["settings"]["threshold"], s["settings"]["seed"], s["step"]) for s in states]
    assert found == [(0.7, 0, 1), (0.5, 0, 1)]
