"""`m2a.Client` beside the library, and before servers that fail."""

import subprocess
import sys
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest

import m2a
from m2a import errors
from m2a.client.replies import result_of
from tests.support.cameras import picture, web_server
from tests.support.processes import Server, free_port
from tests.support.scenes import scene
from tests.support.traffic import GATE, PEN, walk


@pytest.fixture
def tank(server, stream):
    with m2a.Client(server.url) as client:
        yield client.stream(stream.name)


@pytest.fixture
def waits(monkeypatch):
    """The client's pauses, which take no time."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    monkeypatch.setattr("m2a.client.http.time", clock)
    return slept


def cpu(model):
    return m2a.load_model(model, device="cpu", precision="fp32")


def test_every_kind_of_image_gets_the_librarys_answer(tank, tiny, tmp_path):
    image, path = scene(1, (32, 32)), tmp_path / 'a "b".png'
    image.save(path)
    options = {"adapt": False, "top_k": 2, "roi": (0, 0, 0.5, 1), "threshold": 0.99}
    [wanted] = m2a.Stream(cpu(tiny["vit"])).predict(image, **options)
    kinds = [path, str(path), path.read_bytes(), image, np.asarray(image), m2a.Frame(image, 5)]
    found = [*tank.predict(kinds, **options), *tank.predict(np.asarray(image), **options)]
    assert len(found) == 7
    for each in found:
        assert each.confidence == pytest.approx(wanted.confidence, abs=1e-4)
        assert (type(each), each.label, each.uncertain) == (m2a.Prediction, wanted.label, True)
        assert [guess.index for guess in each.top] == [guess.index for guess in wanted.top]
    assert tank.predict([]) == []


def test_a_mask_holds_class_indices_as_the_librarys_does(segmenter, tiny):
    [found] = m2a.Client(segmenter.url).stream("client").predict(picture(), adapt=False)
    [wanted] = m2a.Stream(cpu(tiny["segmenter"])).predict(picture(), adapt=False)
    assert (type(found), found.mask) == (m2a.Segmentation, wanted.mask)


def test_tags_are_read_and_a_newer_servers_fields_are_left_out():
    guess = {"label": "cod", "index": 0, "confidence": 0.9}
    found = result_of(guess | {"top": [guess | {"new": 1}], "tags": [], "new": 1})
    assert (type(found), found.reading, asdict(found.top[0])) == (m2a.Tagging, [], guess)


def test_tracks_and_crossings_are_the_librarys_and_convert_to_supervision(squares, tmp_path):
    local = m2a.Stream(cpu(squares), lines=GATE, zones=PEN)
    with Server(squares, tmp_path).ready() as server:
        gate = m2a.Client(server.url).stream("gate")
        gate.change(lines=GATE, zones={"pen": np.array(PEN["pen"])})
        found, wanted = gate.predict(walk()), local.predict(walk())
        assert sum(row["count"] for row in gate.counts(since=0)) == local.counts.total() == 3

    def without_ids(each):
        return replace(each, events=[replace(event, id="") for event in each.events])

    assert list(map(without_ids, found)) == list(map(without_ids, wanted))

    [box] = found[-1].boxes
    partly = replace(found[-1], boxes=[box, replace(box, track=None)]).to_supervision()
    assert (partly.xyxy[0].tolist(), partly.class_id[0]) == (list(box.box), box.index)
    assert (list(partly.tracker_id), list(partly["class_name"])) == ([box.track, -1], ["red"] * 2)
    empty = m2a.Detections([], {}).to_supervision()
    assert (empty.xyxy.shape, empty.tracker_id) == ((0, 4), None)


def test_a_stream_is_taught_changed_saved_and_restored(tank, tmp_path):
    tank.change(threshold=0.4)
    tank.add_class("wrasse")
    assert tank.teach(picture(), "wrasse")["frames"] == 1
    assert tank.teach([picture(1), picture(2)], [0, "wrasse"])["frames"] == 2
    tank.save(tmp_path / "saved")
    tank.reset()
    tank.unset("threshold")
    assert (tank.settings["threshold"], tank.state()["teaching"]["labels"]) == (None, 0)
    tank.restore(tmp_path / "saved")
    assert (tank.settings["threshold"], tank.state()["teaching"]["labels"]) == (0.4, 3)
    assert [each["stream"] for each in tank.server.streams(search=tank.name)] == [tank.name]


def test_mistakes_raise_the_librarys_errors(tank):
    tank.predict(picture())
    for kind, mistake in [
        (errors.ImageError, lambda: tank.predict(b"text")),
        (errors.ImageError, lambda: tank.predict("missing.jpg")),
        (errors.ImageError, lambda: tank.teach(b"text", 0)),
        (errors.DataError, lambda: tank.teach(picture(), "no such class")),
        (errors.SettingsError, lambda: tank.predict(picture(), threshold=2)),
        (errors.SettingsError, lambda: tank.change(views=0)),
        (errors.SettingsError, lambda: m2a.Client("ftp://localhost")),
        (errors.ArgumentError, lambda: tank.predict(picture(), views=2)),
        (errors.SnapshotError, lambda: tank.restore(__file__)),
        (errors.ServerError, lambda: tank.server.stream("never-seen").state()),
    ]:
        with pytest.raises(kind):
            mistake()


@pytest.mark.parametrize(
    ("status", "header", "pauses"),
    [
        (503, "7", [7] * 4),
        (429, "soon", [1] * 30),
        (503, "Fri, 31 Dec 2100 23:59:59 GMT", []),
        (504, "1", []),  # its frames may have been counted
        (None, "1", []),
    ],
)
def test_only_what_was_turned_away_is_sent_again_until_patience_ends(waits, status, header, pauses):
    with (
        web_server(lambda request: status and request.begin(status, Retry_After=header)) as host,
        pytest.raises(errors.UnavailableError),
    ):
        m2a.Client(host).stream().predict(b"frame")
    assert waits == pauses


def test_a_server_that_is_away_is_waited_for_and_named_without_its_password(waits):
    host = f"127.0.0.1:{free_port()}"
    with pytest.raises(errors.UnavailableError, match=f"no server answers at http://{host};"):
        m2a.Client(f"http://farm:hunter2@{host}", patience=2).stream().predict(b"frame")
    assert waits == [1, 1]


def test_it_predicts_without_torch(server, stream):
    code = (
        "import sys, m2a, numpy\n"
        "m2a.Client(sys.argv[1]).stream(sys.argv[2]).predict(numpy.zeros((8, 8), 'uint8'))\n"
        "assert not {'torch', 'supervision', 'av'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, server.url, stream.name], check=True)
