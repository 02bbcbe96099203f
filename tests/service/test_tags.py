"""A multi-label classifier's tags on each route."""

import numpy as np
import pytest
import tritonclient.http as triton

from tests.support.processes import Server


@pytest.fixture(scope="module")
def tagger(data, tmp_path_factory):
    with Server(
        data / "awkward/models/multi-label", tmp_path_factory.mktemp("state")
    ).ready() as running:
        yield running


@pytest.fixture
def frames(data):
    return [
        (data / f"awkward/sets/colours/{name}.png").read_bytes()
        for name in ("magenta", "red", "dark")
    ]


def test_a_reply_has_tags_which_metrics_count_and_v2_offers(tagger, frames):
    stream, tags = tagger.stream(), [["red", "blue"], ["red"], []]
    assert [each["tags"] for each in stream.predict(frames)["predictions"]] == tags
    assert tagger.http.get("/model").json()["task"] == "multi-label"
    counts = [
        tagger.metric("m2a_answers_total", stream=stream.name, **{"class": name})
        for name in ("red", "green", "blue")
    ]
    assert counts == [2, 0, 1]

    images = triton.InferInput("images", [3], "BYTES")
    images.set_data_from_numpy(np.array(frames, dtype=object))
    client = triton.InferenceServerClient(f"127.0.0.1:{tagger.port}")
    result = client.infer("m2a", [images], sequence_id=stream.name)
    assert result.as_numpy("tags").tolist() == [[b"red", b"blue"], [b"red", b""], [b"", b""]]
    assert result.as_numpy("probabilities")[0] == pytest.approx([0.953, 0.047, 0.881], abs=1e-3)
    images = triton.InferInput("images", [1], "BYTES")
    images.set_data_from_numpy(np.array(frames[2:], dtype=object))
    assert client.infer("m2a", [images], sequence_id=stream.name).as_numpy("tags").size == 0


@pytest.mark.parametrize(
    ("labels", "right"), [(["Blue, red", "red", ""], 3), (["red", "red,blue", "green"], 0)]
)
def test_feedback_is_right_only_with_all_of_a_frames_tags(tagger, frames, labels, right):
    stream = tagger.stream(min_batch=8)
    files = [("files", frame) for frame in frames]
    report = stream.ok("POST", "/feedback", files=files, data={"labels": labels})
    assert (report["adapted_correct"], report["frozen_correct"]) == (right, right)
