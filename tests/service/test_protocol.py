import base64
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton

from tests.support.processes import Server
from tests.support.scenes import scene, scenes

PIXELS = np.stack([scene(n) for n in range(4)])


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def tensor(values, **options):
    name, datatype = ("images", "BYTES") if values.dtype == object else ("pixels", "UINT8")
    return triton.InferInput(name, list(values.shape), datatype).set_data_from_numpy(
        values, **options
    )


def test_tritonclient_predicts_and_adapts_with_its_defaults(server, client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("m2a", "1")
    assert not client.is_model_ready("other")
    outputs = client.get_model_metadata("m2a")["outputs"]
    twin = server.stream()
    for step in range(3):
        frames = scenes(4, 4 * step)
        result = client.infer("m2a", [tensor(np.array(frames, object))], sequence_id=41)
        expected = twin.predict(frames)["predictions"]
        assert result.get_response()["parameters"] == {
            "stream": "41",
            "model": server.http.get("/model").json()["fingerprint"],
            "step": step,
            "served_by": "adapted",
        }
        assert result.as_numpy("label").tolist() == [p["label"].encode() for p in expected]
        assert result.as_numpy("confidence") == pytest.approx(
            [p["confidence"] for p in expected], abs=1e-5
        )
        assert [len(result.as_numpy(output["name"])) for output in outputs] == [4] * 5


@pytest.mark.parametrize(
    ("sent", "options"),
    [
        (tensor(PIXELS), {}),
        (tensor(PIXELS, binary_data=False), {}),
        (tensor(PIXELS.transpose(0, 3, 1, 2)), {"request_compression_algorithm": "gzip"}),
        (
            tensor(np.array(scenes(4), object)[:, None]),
            {"request_compression_algorithm": "deflate"},
        ),
        (tensor(np.array(list(map(base64.b64encode, scenes(4))), object), binary_data=False), {}),
    ],
)
def test_every_form_of_input_gives_the_same_answer(client, stream, sent, options):
    top = triton.InferRequestedOutput("probabilities", binary_data=False, class_count=2)
    result = client.infer(
        "m2a",
        [sent],
        outputs=[top],
        sequence_id=stream.name,
        parameters={"adapt": False},
        **options,
    )
    assert stream.state()["frames"] == 0
    for row, wanted in zip(
        result.as_numpy("probabilities"),
        stream.predict(scenes(4), top_k=2)["predictions"],
        strict=True,
    ):
        assert [text.split(":", 1)[1] for text in row] == [
            f"{g['index']}:{g['label']}" for g in wanted["top"]
        ]


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"datatype": "FP32"}, 400),
        ({"shape": [1, 2, 2, 3]}, 400),
        ({"shape": [10**9, 1, 1, 3]}, 413),
        ({"shape": []}, 400),
        ({"data": [1, 2, 300]}, 400),
        ({"data": [1, None, {}]}, 400),
        ({"datatype": "BYTES", "shape": [3]}, 400),
        ({"parameters": {"binary_data_size": 3}}, 400),
    ],
)
def test_a_wrong_tensor_is_refused(stream, change, status):
    pixel = {"name": "pixels", "datatype": "UINT8", "shape": [1, 1, 1, 3], "data": [1, 2, 3]}
    assert (
        stream.call("POST", "/v2/models/m2a/infer", json={"inputs": [pixel | change]}).status_code
        == status
    )


@pytest.mark.parametrize(
    "write",
    [
        lambda image: {"b64": base64.b64encode(image).decode()},
        lambda image: f"data:image/png;base64,{base64.b64encode(image).decode()}",
        lambda image: base64.encodebytes(image).decode(),
        lambda image: base64.urlsafe_b64encode(image).decode().rstrip("="),
    ],
    ids=["b64", "data-uri", "wrapped", "url-safe"],
)
def test_base64_is_read_in_each_usual_form(stream, write):
    def infer(data):
        images = {"name": "images", "datatype": "BYTES", "shape": [len(data)], "data": data}
        return stream.call(
            "POST", "/v2/models/m2a/infer", {"adapt": False}, json={"inputs": [images]}
        )

    outputs = {each["name"]: each for each in infer(list(map(write, scenes(3)))).json()["outputs"]}
    wanted = [p["confidence"] for p in stream.predict(scenes(3), adapt=False)["predictions"]]
    assert outputs["confidence"]["data"] == pytest.approx(wanted)
    assert "must be an image file in base64" in infer([{"url": "a.jpg"}]).json()["error"]


SCHEMATHESIS = """
parameters."path.name" = "m2a"
phases.coverage.unexpected-methods = []

[[operations]]  # every bound of every setting would take a quarter of a minute for each
include-name = ["PATCH /streams", "PATCH /settings"]
phases.coverage.enabled = false
"""


def test_schemathesis_finds_no_server_error(tiny, tmp_path):
    with Server(tiny["vit"], tmp_path / "state").ready() as server:
        server.stream("default").predict(scenes(8))
        schemathesis = Path(sys.executable).with_name("schemathesis")
        options = [
            "--checks",
            "not_a_server_error,response_schema_conformance",
            "--max-examples",
            "10",
            "--seed",
            "1",
        ]
        options += ["--suppress-health-check", "filter_too_much"]
        (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS)
        done = subprocess.run(
            [schemathesis, "run", f"{server.url}/openapi.json", *options],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-4000:]
