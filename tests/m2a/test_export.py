import base64
import json
from dataclasses import replace
from io import BytesIO

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from m2a import Stream, load_model
from m2a.images import encode_png
from m2a.tasks import TASKS
from tests.support.models import LABELS
from tests.support.processes import Server, python
from tests.support.scenes import murky_scenes, scene, scenes


@pytest.mark.parametrize("kind", ["vit", "resnet", "segmenter"])
def test_an_export_answers_as_the_server_does(tiny, tmp_path, kind):
    model = load_model(tiny[kind], precision="fp32", device="cpu")
    frame = scene(999, model.preprocessing.size)
    with Server(tiny[kind], tmp_path / "state").ready() as server:
        stream = server.stream(guard=False, learning_rate=0.02)
        for step in range(3):
            stream.predict(scenes(8, 8 * step))
        id = stream.ok("POST", "/snapshots")["id"]
        (tmp_path / "snapshot").write_bytes(server.http.get(f"/snapshots/{id}").content)
        (served,) = stream.predict([encode_png(frame)], adapt=False)["predictions"]

    out = tmp_path / "model.onnx"
    done = python(
        "m2a", "export", "--model", tiny[kind], "--snapshot", tmp_path / "snapshot", "--out", out
    )
    assert done.returncode == 0, done.stderr
    session = onnxruntime.InferenceSession(out)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["labels"]) == LABELS
    logits = session.run(None, {"pixels": np.stack([frame] * 5)})[0][0]
    exported = TASKS[metadata["task"]].read(torch.from_numpy(logits), LABELS, frame.size, 1)
    assert (exported.index, exported.confidence) == pytest.approx(
        (served["index"], served["confidence"]), abs=1e-4
    )
    if kind == "segmenter":
        assert np.array_equal(exported.mask, Image.open(BytesIO(base64.b64decode(served["mask"]))))
    (frozen,) = Stream(model, method="source").predict([frame])
    assert abs(frozen.confidence - exported.confidence) > 1e-3


def test_an_export_holds_a_whole_model_and_restores_contrast(tiny, vit, tmp_path):
    stream, frames = Stream(vit, method="cotta", learning_rate=1.0), murky_scenes(4)
    stream.predict(frames)
    teacher = stream.state.tensors["weights"]  # which it would take a thousand steps to reach
    stream.state = replace(stream.state, tensors=stream.state.tensors | {"teacher": teacher})
    stream.save(snapshot := tmp_path / "snapshot")
    out = tmp_path / "model.onnx"
    done = python("m2a", "export", "--model", tiny["vit"], "--snapshot", snapshot, "--out", out)
    assert done.returncode == 0, done.stderr
    (logits,) = onnxruntime.InferenceSession(out).run(None, {"pixels": np.stack(frames)})
    assert stream.state.stages.alter_frames
    assert torch.from_numpy(logits).softmax(1).amax(1).tolist() == pytest.approx(
        [answer.confidence for answer in stream.predict(frames, adapt=False)], abs=1e-4
    )
