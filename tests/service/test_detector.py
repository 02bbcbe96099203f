"""A detector behind each of the server's doors."""

import json
from collections import Counter
from io import BytesIO

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import ExifTags, Image
from playwright.sync_api import expect

from m2a.media import encode_png
from service.schemas import FrameDetections, Predictions
from tests.service.test_protocol import tensor
from tests.support.processes import python
from tests.support.scenes import scene, scenes

FRAMES = scenes(3, size=(80, 60))


def found(stream, frames=FRAMES, **query):
    return stream.predict(frames, adapt=False, **query)["predictions"]


@pytest.fixture(scope="module")
def uneven(detector):
    """A threshold that leaves the frames different numbers of boxes."""
    every = found(detector.stream(suppress="off"), threshold=0)
    rows = [[box["confidence"] for box in each["boxes"]] for each in every]
    thresholds = sorted(confidence for row in rows for confidence in row)
    return next(t for t in thresholds if len({sum(c >= t for c in row) for row in rows}) > 1)


def test_the_reply_has_boxes_and_counts_over_the_threshold(detector, uneven):
    model = detector.http.get("/model").json()
    stream = detector.stream(suppress="off", enhance="none")
    assert (model["task"], model["learns"]) == ("detection", True)
    assert found(stream) == found(stream, threshold=model["threshold"])
    every = found(stream, threshold=0)
    reply = stream.predict(FRAMES, adapt=False, threshold=uneven)
    assert reply["model"] == model["fingerprint"]
    assert isinstance(Predictions(**reply).predictions[0], FrameDetections)
    for served, whole in zip(reply["predictions"], every, strict=True):
        boxes = [box for box in whole["boxes"] if box["confidence"] >= uneven]
        assert served == {"boxes": boxes, "counts": Counter(box["label"] for box in boxes)}
    assert list(every[0]["boxes"][0]) == ["label", "index", "confidence", "box"]


def test_a_regions_boxes_are_in_the_frames_pixels(detector):
    frame, stream = scene(0, (80, 60)), detector.stream(threshold=0)
    [whole] = found(stream, [encode_png(frame)], roi="0.25,0.5,0.75,1")
    [cut] = found(stream, [encode_png(frame.crop((20, 30, 60, 60)))])
    moved = np.array([box["box"] for box in cut["boxes"]]) + np.array([20, 30, 20, 30])
    assert np.array([box["box"] for box in whole["boxes"]]) == pytest.approx(moved, abs=0.011)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("empty", [True, False])
def test_tritonclient_gets_padded_boxes(detector, uneven, binary, empty):
    stream = detector.stream(threshold=1 if empty else uneven)
    expected = found(stream)
    with triton.InferenceServerClient(f"127.0.0.1:{detector.port}") as client:
        offered = client.get_model_metadata("m2a")["outputs"]
        outputs = [triton.InferRequestedOutput(each["name"], binary) for each in offered]
        inputs = [tensor(np.array(FRAMES, object))]
        query = {"stream": stream.name, "adapt": "false"}
        result = client.infer("m2a", inputs, outputs=outputs, query_params=query)
    for promised in offered:
        given = result.get_output(promised["name"])
        assert given["datatype"] == promised["datatype"]
        assert all(a in (-1, b) for a, b in zip(promised["shape"], given["shape"], strict=True))
    labels = detector.http.get("/model").json()["labels"]
    most = max(len(each["boxes"]) for each in expected)
    assert result.as_numpy("boxes").shape == (3, most, 4)
    assert (most == 0) == empty
    padding = {"box": [-1] * 4, "confidence": -1, "index": -1, "label": ""}
    for row, each in enumerate(expected):
        boxes = (each["boxes"] + [padding] * most)[:most]
        for name, field in (("boxes", "box"), ("confidences", "confidence"), ("indices", "index")):
            values = np.ravel([box[field] for box in boxes])
            assert result.as_numpy(name)[row].ravel() == pytest.approx(values, abs=1e-4)
        names = [name.decode() if binary else name for name in result.as_numpy("labels")[row]]
        assert names == [box["label"] for box in boxes]
        assert list(result.as_numpy("counts")[row]) == [each["counts"].get(n, 0) for n in labels]


def test_the_metric_follows_the_cameras_last_frame_and_no_test_photo(detector):
    stream = detector.stream()
    counts = stream.predict(FRAMES, threshold=0)["predictions"][-1]["counts"]
    found(stream, threshold=1)
    shown = {n: detector.metric("m2a_objects", stream=stream.name, **{"class": n}) for n in counts}
    assert shown == counts != {}
    stream.predict(FRAMES[:1], threshold=1)
    assert detector.metric("m2a_objects", stream=stream.name) == 0
    assert detector.metric("m2a_model_info", task="detection", learns="true") == 1


def test_the_feeder_prints_each_cameras_boxes_and_counts(detector, tmp_path):
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames/0.png").write_bytes(FRAMES[0])
    own, usual = detector.stream(), detector.stream()
    rows = f"stream,source,roi,threshold\n{own.name},frames,0 0 0.5 1,\n{usual.name},frames,,1"
    (tmp_path / "cameras.csv").write_text(rows)
    flags = ["--url", detector.url, "--roi", "0,0.5,1,1", "--threshold", 0, "--no-adapt"]
    done = python("service.feed", "--cameras", tmp_path / "cameras.csv", *flags)
    lines = {line["stream"]: line for line in map(json.loads, done.stdout.splitlines())}
    [expected] = found(own, FRAMES[:1], roi="0,0,0.5,1", threshold=0)
    assert expected["boxes"]
    assert {name: lines[own.name][name] for name in expected} == expected
    assert (lines[usual.name]["boxes"], lines[usual.name]["counts"]) == ([], {})


def test_the_page_draws_boxes_on_the_upright_photo_and_says_uncertain(detector, server, page):
    def drop(site, stream):
        page.goto(f"{site.url}/#{stream.name}")
        photo = {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": file.getvalue()}
        page.locator("#file").set_input_files(photo)

    file, exif = BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    scene(0, (400, 300)).save(file, "JPEG", exif=exif)
    stream = detector.stream(threshold=0, roi=[0.2, 0.1, 1, 0.8])
    [expected] = found(stream, [file.getvalue()])
    drop(detector, stream)
    expect(page.locator(".box")).to_have_count(len(expected["boxes"]), timeout=30_000)
    photo, best = page.locator("canvas").bounding_box(), page.locator(".box").last.bounding_box()
    corner = [best["x"] - photo["x"], best["y"] - photo["y"]]
    drawn = np.array([*corner, corner[0] + best["width"], corner[1] + best["height"]])
    assert drawn * 300 / photo["width"] == pytest.approx(expected["boxes"][0]["box"], abs=5)
    assert sorted(page.locator("#guesses li").all_text_contents()) == sorted(
        f"{label}{count}" for label, count in expected["counts"].items()
    )

    drop(server, server.stream(threshold=1))
    expect(page.locator("#finding")).to_contain_text("uncertain", timeout=30_000)


def test_classes_and_ignored_areas_apply_to_every_reading_of_an_answer(detector):
    stream = detector.stream(threshold=0, review_frames=8, enhance="none", suppress="off")
    boxes = found(detector.stream(threshold=0, suppress="off"), FRAMES[:1])[0]["boxes"]
    name, middle = boxes[0]["label"], (boxes[0]["box"][0] + boxes[0]["box"][2]) / 160
    strip = [[middle + side, y] for side, y in ((-1e-3, 0), (1e-3, 0), (1e-3, 1), (-1e-3, 1))]
    rules = {"classes": [name.upper()], "class_thresholds": {name: 0}, "ignore": [strip]}
    assert stream.ok("PATCH", "/settings", json=rules | {"threshold": 1})["classes"] == [name]
    [served] = stream.predict(FRAMES[:1])["predictions"]
    assert served["boxes"] == [
        box
        for box in boxes
        if box["label"] == name and abs((box["box"][0] + box["box"][2]) / 160 - middle) > 1e-3
    ]
    stream.state()  # which waits for the review
    assert stream.ok("GET", "/frame")["prediction"]["counts"] == served["counts"]
    [kept] = stream.ok("GET", "/review")["frames"]
    assert kept["served"] == served["counts"]
    assert stream.ok("GET", f"/review/{kept['id']}/answers")["served"]["counts"] == served["counts"]

    refused = stream.call("PATCH", "/settings", json={"classes": ["wrasse"]})
    assert (refused.status_code, "'wrasse'" in refused.json()["error"]) == (400, True)
    stream.ok("PATCH", "/settings", json=dict.fromkeys(rules) | {"threshold": 0})
    assert len(found(stream, FRAMES[:1])[0]["boxes"]) == len(boxes)
