import json

import numpy as np
import onnx
import onnx.parser
import pytest
import tritonclient.http as triton
from playwright.sync_api import expect

from m2a import Stream, load_model
from tests.service.test_protocol import tensor
from tests.support.processes import Server, forked, python
from tests.support.scenes import scenes

MEAN_COLOUR = """
<ir_version: 8, opset_import: ["": 17]>
mean_colour (float[N, 3, 32, 32] images) => (float[N, 3] logits) {
    means = GlobalAveragePool(images)
    logits = Flatten(means)
}"""


def test_the_log_says_what_was_guessed_and_that_nothing_is_learned(tmp_path):
    onnx.save(onnx.parser.parse_model(MEAN_COLOUR), tmp_path / "own.onnx")
    flags = ["--task", "classification", "--labels", "red,green,blue"]
    with Server(tmp_path / "own.onnx", tmp_path / "state", *flags).ready() as server:
        model, stream = server.http.get("/model").json(), server.stream()
        assert (model["learns"], model["threshold"]) == (False, None)
        assert stream.predict(scenes(4))["predictions"][0]["label"] in model["labels"]
        assert stream.state()["step"] == 0
        assert server.metric("m2a_model_info", learns="false") == 1
        assert server.logged("this model doesn't learn")
        [guess] = [line for line in server.errors.splitlines() if "UserWarning" in line]
        assert '"level": "warning"' in guess
        assert "mean" in guess
        assert ".py" not in guess


@pytest.fixture(scope="module")
def yolox(data, tmp_path_factory):
    flags = ["--layout", "yolox", "--labels", data / "yolox/classes.txt"]
    state = tmp_path_factory.mktemp("yolox")
    with Server(data / "yolox/yolox_nano.onnx", state, *flags).ready() as server:
        yield server


def test_a_yolo_gives_the_same_boxes_by_every_way_in(yolox, data, tmp_path):
    photo = sorted((data / "coco/images").iterdir())[17].read_bytes()
    labels = (data / "yolox/classes.txt").read_text().splitlines()
    model = load_model(data / "yolox/yolox_nano.onnx", layout="yolox", labels=labels)
    [own] = Stream(model).predict(photo)
    assert own.counts["person"] > 3

    [served] = yolox.stream().predict([photo])["predictions"]
    assert served["counts"] == own.counts
    boxes = np.array([box.box for box in own.boxes])
    assert [box["box"] for box in served["boxes"]] == pytest.approx(boxes, abs=0.1)

    with triton.InferenceServerClient(f"127.0.0.1:{yolox.port}") as client:
        inputs, outputs = (
            [tensor(np.array([photo], object))],
            [triton.InferRequestedOutput("boxes")],
        )
        result = client.infer("m2a", inputs, outputs=outputs, query_params={"stream": "triton"})
    assert result.as_numpy("boxes")[0] == pytest.approx(boxes, abs=0.1)

    (tmp_path / "0.jpg").write_bytes(photo)
    fed = python("service.feed", tmp_path, "--url", yolox.url, "--stream", "fed")
    assert json.loads(fed.stdout)["counts"] == own.counts


def test_the_page_calls_a_model_that_cannot_learn_frozen(yolox, page):
    stream = yolox.stream()
    stream.predict(scenes(1))
    page.goto(f"{yolox.url}/#{stream.name}/details")
    expect(page.locator("#who-answers")).to_contain_text("The frozen model answers", timeout=30_000)


def test_yolox_scores_on_coco_what_its_authors_steps_do(yolox, data, tmp_path):
    options = ["--data", data / "coco", "--corruptions", "none", "--method", "source"]
    done = forked("m2a", "replay", "folder", "--url", yolox.url, *options, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    [run] = json.loads((tmp_path / "results.json").read_text())["runs"]
    assert run["mean_ap"] == pytest.approx(26.1, abs=0.3)
