import base64
import json
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from m2a import Stream
from m2a.data.files import find_images
from m2a.media import encode_png
from tests.support.processes import eventually
from tests.support.scenes import scene, scenes


def test_the_server_answers_and_learns_as_the_library_does(server, vit):
    remote, local = server.stream(learning_rate=0.01), Stream(vit, learning_rate=0.01)
    for step in range(4):
        batch = scenes(5, 5 * step, size=(40 + step, 50))
        reply, expected = remote.predict(batch, top_k=2), local.predict(batch, top_k=2)
        assert (reply["stream"], reply["step"], reply["served_by"]) == (
            remote.name,
            step,
            "adapted",
        )
        for answer, wanted in zip(reply["predictions"], expected, strict=True):
            assert [guess["label"] for guess in answer["top"]] == [g.label for g in wanted.top]
            assert answer["confidence"] == pytest.approx(wanted.confidence, abs=1e-5)


def test_interleaved_streams_answer_as_each_does_alone(server):
    batches = [scenes(4, 4 * step) for step in range(4)]
    alone, first, second = (server.stream(guard=False, seed=seed) for seed in (1, 1, 2))
    expected = [alone.predict(batch)["predictions"] for batch in batches]
    for batch, wanted in zip(batches, expected, strict=True):
        assert first.predict(batch)["predictions"] == wanted
        second.predict(batch[::-1])


@pytest.mark.parametrize(
    "kind", [None, "image/png", "application/x-www-form-urlencoded", "text/plain"]
)
def test_a_raw_body_is_one_image_whatever_its_type(stream, kind):
    (frame,) = scenes(1)
    raw = stream.ok(
        "POST", "/predict", content=frame, headers={"Content-Type": kind} if kind else {}
    )
    assert raw == stream.ok("POST", "/predict", files={"any name": frame})


def test_adapt_false_only_predicts(stream):
    stream.predict(scenes(5))
    before = stream.state()
    stream.predict(scenes(8, 5), adapt=False)
    assert stream.state() == before


def test_every_sample_format_is_taken_in_one_request(stream, data):
    files = [path.read_bytes() for path in find_images(data / "formats")]
    assert len(stream.predict(files)["predictions"]) == len(files)


@pytest.mark.parametrize(
    "bad", [b"", b"just text", scenes(1)[0][:200]], ids=["empty", "text", "cut"]
)
def test_a_bad_file_is_named_and_changes_nothing(server, stream, bad):
    stream.predict(scenes(5))
    before, newcomer = stream.state(), server.stream()
    for target in (stream, newcomer):
        files = [("files", ("good.png", scenes(1)[0])), ("files", ("bad.png", bad))]
        response = target.call("POST", "/predict", files=files)
        assert (response.status_code, "bad.png" in response.json()["error"]) == (400, True)
    assert stream.state() == before
    assert newcomer.name not in server.names()


def test_a_form_that_is_cut_off_loses_no_file_silently(stream):
    request = stream.http.build_request(
        "POST", "/predict", files=[("f", ("a", f)) for f in scenes(2)]
    )
    headers = {"Content-Type": request.headers["Content-Type"]}
    assert (
        stream.call("POST", "/predict", content=request.read()[:-99], headers=headers).status_code
        == 400
    )


@pytest.mark.parametrize(
    "query",
    [{"stream": "../x"}, {"stream": "a\n"}, {"stream": "a" * 65}, {"top_k": 0}, {"adapt": "maybe"}],
)
def test_a_wrong_parameter_is_named(stream, query):
    response = stream.post(scenes(1), **query)
    assert (response.status_code, next(iter(query)) in response.json()["error"]) == (422, True)


def test_a_segmenter_gives_each_mask_at_its_frames_size(segmenter):
    stream, sizes = segmenter.stream(budget=1), [(50, 30), (32, 32), (20, 70), (640, 480)]
    reply = stream.predict([encode_png(scene(n, size)) for n, size in enumerate(sizes)])
    for prediction, size in zip(reply["predictions"], sizes, strict=True):
        mask = Image.open(BytesIO(base64.b64decode(prediction["mask"])))
        assert mask.size == size
        shares = np.bincount(np.ravel(mask), minlength=4) / (size[0] * size[1])
        assert list(prediction["shares"].values()) == pytest.approx(shares, abs=1e-6)
    assert stream.state()["step"] == 1


def test_unknown_parameters_are_named_in_the_reply_and_the_log(server, stream):
    response = stream.post(scenes(1), steam="tank-1", adpt="false")
    (warning,) = response.json()["warnings"]
    assert (response.status_code, "'steam', 'adpt'" in warning) == (200, True)
    assert json.loads(response.headers["X-M2A-Warning"]) == [warning]
    eventually(lambda: [warning] in (line.get("warnings") for line in server.logged("request")))

    in_the_form = stream.ok("POST", "/predict", files={"f": scenes(1)[0]}, data={"adapt": "false"})
    assert "form field 'adapt'" in in_the_form["warnings"][0]
    assert "warnings" not in stream.predict(scenes(1), adapt=False, top_k=2, crop=False)
    settings = stream.ok("GET", "/settings", {"_": 1})  # clients write these back as they are
    assert stream.ok("PATCH", "/settings", json=settings) == settings


def test_a_header_can_name_the_stream_but_not_a_second_one(server, stream):
    request = {"content": scenes(1)[0], "headers": {"X-M2A-Stream": stream.name}}
    assert server.http.post("/predict", **request).json()["stream"] == stream.name
    assert server.stream().call("POST", "/predict", **request).status_code == 400


@pytest.mark.parametrize("form", ['{"instances": [{"b64": "%s"}]}', "data:;base64,%s", "%s"])
def test_json_or_base64_is_told_what_to_send(stream, form):
    response = stream.call(
        "POST", "/predict", content=form % base64.b64encode(scenes(1)[0]).decode()
    )
    assert (response.status_code, "-F files=@" in response.json()["error"]) == (400, True)
