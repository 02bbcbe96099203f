import onnx
import onnx.parser

from tests.support.processes import Server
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
