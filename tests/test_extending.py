"""The design page's examples, added to a copy of the code just as the page says."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from m2a import Stream
from m2a.media import encode_png
from m2a.state.snapshot import write_snapshot
from tests.support.models import logits_of
from tests.support.processes import ROOT, Process, Site, eventually, free_port, python
from tests.support.scenes import scene, scenes

pytestmark = pytest.mark.xdist_group("extended")  # one worker starts the server, once


@pytest.fixture(scope="module")
def code(tiny, tmp_path_factory):
    """The extended code, beside a model for the new task."""
    folder, page = tmp_path_factory.mktemp("extended"), (ROOT / "docs/design.md").read_text()
    shutil.copytree(ROOT / "m2a", folder / "m2a")
    files = re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL)
    lines = re.findall(r"^Add `(.+)` to `(\w+)` in `(\S+)`", page, re.MULTILINE)
    assert len(files) == len(lines) == 4
    for path, source in files:
        (folder / path).write_text(source)
    for line, registry, path in lines:
        source = (folder / path).read_text()
        (folder / path).write_text(re.sub(rf"(?m)^{registry}\b.*\n", rf"\g<0>{line}\n", source))
    config = shutil.copytree(tiny["vit"], folder / "softer") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"task": "tempered"}))
    return folder


@pytest.fixture(scope="module")
def extended(code):
    site, flags = Site(free_port()), ["--precision", "fp32", "--prompt-limit", 0.02]
    command = [sys.executable, "-m", "service", "--model", "softer", "--port", site.port, *flags]
    with Process(*command, cwd=code, env={"PYTHONPATH": os.fspath(code)}):
        eventually(lambda: site.http.get("/readyz").is_success)
        yield site


def confidences(stream, images):
    return [p["confidence"] for p in stream.predict(images, adapt=False)["predictions"]]


def download(site, stream):
    return site.http.get(f"/snapshots/{stream.ok('POST', '/snapshots')['id']}").content


def test_the_layout_gives_boxes_in_the_frames_pixels(code):
    class Detector(torch.nn.Module):
        def forward(self, images):
            boxes = torch.tensor([[[32.0, 32, 16, 8], [33, 32, 16, 8]]]) + 0 * images.mean()
            return boxes, torch.tensor([[[0.1, 0.9], [0.1, 0.8]]]) + 0 * images.mean()

    example, names = (torch.zeros(1, 3, 64, 64),), ["xywh", "probabilities"]
    torch.onnx.export(Detector(), example, code / "plain.onnx", output_names=names, dynamo=False)
    program = (
        "import m2a, numpy;"
        "model = m2a.load_model('plain.onnx', layout='plain', labels=['cod', 'eel']);"
        "[found] = m2a.Stream(model).predict(numpy.zeros((64, 128, 3), 'uint8'));"
        "print([(box.label, box.box) for box in found.boxes])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=code, text=True)
    assert printed == "[('eel', (48.0, 24.0, 80.0, 40.0))]\n"


def test_the_task_reads_its_own_logits_and_m2a_adapts_it(extended, vit):
    stream, frame = extended.stream(), scene(0)
    (prediction,) = stream.predict([encode_png(frame)], top_k=4)["predictions"]
    logits = logits_of(
        vit, vit.backend.normalise(vit.preprocessing.frame(frame)[None]), vit.source
    )[0]
    assert prediction["confidence"] == pytest.approx((logits / 2).softmax(0).max().item(), abs=1e-5)
    assert stream.ok("GET", "/settings")["min_batch"] == 2
    stream.predict(scenes(8))
    assert stream.state()["distance"] > 0


def test_the_stage_changes_answers_and_its_state_is_restored(extended):
    frames, plain = scenes(4), extended.stream(guard=False, budget=0)
    leaning, restored = extended.stream(guard=False, budget=0, class_prior="on"), extended.stream()
    for stream in (plain, leaning):
        stream.predict(scenes(8, 10))
    restored.ok("POST", "/restore", content=download(extended, leaning))
    again, first, without = (
        each.predict(frames)["predictions"] for each in (restored, leaning, plain)
    )
    assert again == first != without


def test_a_snapshot_from_before_the_additions_opens(extended, vit):
    earlier = Stream(vit)
    earlier.predict(scenes(8))
    state = extended.stream().ok("POST", "/restore", content=write_snapshot(vit, earlier.state))
    assert (state["distance"], state["settings"]["class_prior"]) == (earlier.stats.distance, "off")


def test_the_method_trains_its_own_parameters_and_they_are_exported(extended, code):
    stream, frames = extended.stream(method="prompt", guard=False, learning_rate=1), scenes(4)
    before = confidences(stream, frames)
    stream.predict(frames)
    state = stream.state()
    assert state["trained_values"] == 3 * 32 * 32
    assert state["distance"] == pytest.approx(0.02 * (3 * 32 * 32) ** 0.5, rel=0.01)  # the flag
    assert confidences(stream, frames) != pytest.approx(before, abs=1e-3)

    (code / "snapshot").write_bytes(download(extended, stream))
    done = python(
        "m2a", "export", "--model", "softer", "--snapshot", "snapshot", "--out", "m.onnx", cwd=code
    )
    assert done.returncode == 0, done.stderr
    pixels = np.stack([scene(number) for number in range(4)])
    (logits,) = onnxruntime.InferenceSession(code / "m.onnx").run(None, {"pixels": pixels})
    exported = (torch.from_numpy(logits) / 2).softmax(1).amax(1).tolist()
    assert exported == pytest.approx(confidences(stream, frames), abs=1e-4)
