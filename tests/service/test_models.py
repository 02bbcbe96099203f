"""Several models in one server, and replacing one while it serves."""

import base64
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

from m2a.media import encode_png
from tests.support.processes import Server
from tests.support.traffic import (
    GATE,
    save_detector,
    save_namer,
    send,
    street,
    totals,
    walk,
)

pytestmark = pytest.mark.xdist_group("models")
RED = encode_png(street(red=0.5))


def start(folder):
    flags = ["--model", f"fish={folder / 'fish'}", "--model", f"namer={folder / 'namer.onnx'}"]
    return Server(f"road={folder / 'squares.onnx'}", folder / "state", *flags).ready()


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_detector(folder), save_namer(folder), shutil.copytree(tiny["vit"], folder / "fish")
    return folder


@pytest.fixture(scope="module")
def several(folder):
    with start(folder) as server:
        yield server


def retrain(folder, confidence):
    """The detector, with other weights. Under 0.5 it finds nothing."""
    model = onnx.load(save_detector(folder))
    [node] = (node for node in model.graph.node if node.output == ["sure"])
    node.attribute[0].t.float_data[0] = confidence
    onnx.save(model, folder / "squares.onnx")


def reload(server, name):
    return server.http.post(f"/models/{name}/reload")


def test_a_stream_runs_on_the_models_that_it_names(several):
    models = {each["name"]: each for each in several.http.get("/models").json()["models"]}
    assert list(models) == ["road", "fish", "namer"]
    road, fish = several.stream(), several.stream(model="Fish")
    assert road.predict([RED])["model"] == models["road"]["fingerprint"]
    assert fish.predict([RED])["model"] == models["fish"]["fingerprint"]
    named = several.stream(classifier="namer", lines=GATE)
    assert send(named, walk())[-1]["boxes"][0]["label"] == "snapper"

    shown = road.ok("GET", "/settings")
    road.ok("PATCH", "/settings", json=shown)
    assert (shown["model"], shown["classifier"], road.state()["choices"]) == ("road", None, [])
    for wrong in ({"model": "whale"}, {"model": "fish", "lines": GATE}, {"classifier": "road"}):
        assert road.call("PATCH", "/settings", json=wrong).status_code == 400
        assert road.ok("GET", "/settings") == shown
    assert fish.ok("DELETE", "/settings/model")["model"] == "road"


def test_a_stream_that_returns_to_a_model_has_its_learning_and_todays_settings(several):
    stream = several.stream(model="fish", guard=False, min_batch=1)
    stream.predict([RED])
    stream.ok("PATCH", "/settings", json={"model": "namer"})
    assert stream.state()["step"] == 0
    stream.ok("PATCH", "/settings", json={"threshold": 0.3})
    stream.ok("PATCH", "/settings", json={"model": "fish"})
    assert (stream.state()["step"], stream.state()["settings"]["threshold"]) == (1, 0.3)
    assert [mark["kind"] for mark in stream.ok("GET", "/history")["marks"]] == ["model"] * 2


def test_v2_offers_each_model_by_name(several):
    image = {"name": "images", "datatype": "BYTES", "shape": [1]}
    body = {"inputs": [image | {"data": [base64.b64encode(RED).decode()]}]}

    def infer(name, **query):
        return several.http.post(f"/v2/models/{name}/infer", params=query, json=body)

    firsts = [infer(name).json()["outputs"][0]["name"] for name in ("road", "fish", "namer")]
    assert firsts == ["boxes", "label", "label"]
    codes = [infer(name, stream="by-v2").status_code for name in ("fish", "road", "m2a", "fish")]
    assert codes == [200, 409, 404, 200]


def test_a_reload_keeps_lines_tracks_counts_and_labels_and_compares_on_those(several, folder):
    stream, crossing = several.stream(lines=GATE, review_frames=4), walk()
    send(stream, crossing[:5])
    frames = stream.ok("GET", "/review")["frames"]
    for frame in frames:
        stream.ok("PUT", f"/review/{frame['id']}", json={"label": {"red": 1}})

    retrain(folder, 0.8)
    assert reload(several, "road").json()["changed"]
    after = send(stream, crossing[5:])[-1]["boxes"][0]
    assert (round(after["confidence"], 3), after["track"]) == (0.8, 1)
    assert totals(stream.ok("GET", "/counts")["counts"]) == {("gate", "in", "red"): 1}

    retrain(folder, 0.2)
    [compared] = reload(several, "road").json()["streams"]
    assert (compared["labelled"], compared["old"], compared["new"]) == (len(frames), 1, 0)
    assert stream.ok("GET", "/review")["labelled"] == len(frames)
    retrain(folder, 0.9)
    assert reload(several, "road").is_success


def test_reloads_under_load_fail_no_request_even_at_another_size(several, folder, tiny):
    streams, done = [several.stream(model="fish") for _ in range(3)], threading.Event()

    def camera(stream):
        models = set()
        while not done.is_set():
            models.add(stream.predict([RED])["model"])
        return models

    with ThreadPoolExecutor() as threads:
        cameras = [threads.submit(camera, stream) for stream in streams]
        try:
            for kind in ("retrained", "resnet", "resnet", "vit"):
                shutil.copytree(tiny[kind], folder / "fish", dirs_exist_ok=True)
                now = reload(several, "fish").json()["fingerprint"]
                assert streams[0].predict([RED])["model"] == now
        finally:
            done.set()
    assert len(set().union(*(each.result() for each in cameras))) == 3


@pytest.mark.parametrize(
    ("name", "pattern"), [("road", "squares.onnx"), ("fish", "fish/*.safetensors")]
)
def test_a_broken_model_leaves_the_old_one_serving(several, folder, name, pattern):
    stream, [file] = several.stream(model=name), folder.glob(pattern)
    before, whole = stream.predict([RED], trial=True), file.read_bytes()
    file.write_bytes(whole[:100])
    refusal = reload(several, name)
    assert (refusal.status_code, "goes on" in refusal.json()["error"]) == (409, True)
    assert stream.predict([RED], trial=True) == before
    file.write_bytes(whole)


def test_a_file_that_is_replaced_changes_no_answer_before_its_reload(data, tmp_path):
    file = shutil.copyfile(data / "yolox/yolox_nano.onnx", tmp_path / "yolox.onnx")
    with Server(file, tmp_path / "state", "--layout", "yolox").ready() as server:
        file.write_bytes(b"half a file")
        assert server.stream(lines=GATE).post([RED]).is_success  # tracks use a graph of their own


def test_a_classifier_keeps_its_labels_when_only_its_detector_changes(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("state"))

    def labels(stream):
        return stream.state()["teaching"]["labels"]

    with start(copy) as server:
        stream = server.stream("tank", classifier="namer")
        stream.ok("POST", "/feedback", files=[("files", RED)], data={"labels": "tang"})
        retrain(copy, 0.8)
        assert (reload(server, "road").json()["untaught"], labels(stream)) == ([], 1)
        stream.ok("PATCH", "/settings", json={"seed": 1})
    retrain(copy, 0.7)
    with start(copy) as server:
        assert labels(server.stream("tank")) == 1


def test_a_stream_that_moves_while_the_store_fails_loses_nothing(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("state"))
    with start(copy) as server:
        server.stream("gate", lines=GATE)
    retrain(copy, 0.8)
    with start(copy) as server:
        stream = server.stream("gate", seed=1)
        (copy / "state").rename(copy / "away"), (copy / "state").touch()
        save_detector(copy)
        assert reload(server, "road").is_success
        send(stream, walk())
        assert stream.call("PATCH", "/settings", json={"seed": 2}).status_code == 202
        (copy / "state").unlink(), (copy / "away").rename(copy / "state")
        stream.ok("PATCH", "/settings", json={"threshold": 0.4})
        assert stream.state()["settings"]["seed"] == 2
        assert totals(stream.ok("GET", "/counts")["counts"]) == {("gate", "in", "red"): 1}


def test_a_restart_keeps_the_choice_and_no_other_model_answers_for_a_missing_one(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("state"))
    with start(tmp_path / "copy") as server:
        before = server.stream("tank", model="fish").predict([RED])["model"]
    with Server(folder / "squares.onnx", tmp_path / "copy/state").ready() as server:
        assert server.stream("tank").post([RED]).status_code == 409
        assert server.stream("tank").state()["headline"] == "Model missing"
        server.stream("tank", seed=3)
    with start(tmp_path / "copy") as server:
        assert server.stream("tank").predict([RED])["model"] == before
        assert server.stream("tank").state()["settings"]["seed"] == 3
