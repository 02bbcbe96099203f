import base64
import json
from dataclasses import replace
from io import BytesIO

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from m2a import Stream, load_model
from m2a.errors import DataError
from m2a.media import encode_png
from m2a.media.framing import Framing
from m2a.results import Reporting
from m2a.tasks import TASKS
from tests.support.commands import command
from tests.support.models import LABELS
from tests.support.processes import Server, forked
from tests.support.scenes import murky_scenes, scene, scenes, write_class_folders


@pytest.mark.parametrize("kind", ["vit", "resnet", "segmenter"])
def test_an_export_answers_as_the_server_does(load, tiny, tmp_path, kind):
    model = load(tiny[kind])
    frame = scene(999, model.preprocessing.size)
    with Server(tiny[kind], tmp_path / "state").ready() as server:
        stream = server.stream(guard=False, learning_rate=0.02)
        for step in range(3):
            stream.predict(scenes(8, 8 * step))
        if kind == "vit":
            files = [("files", image) for image in scenes(4, 50)]
            stream.ok("POST", "/feedback", files=files, data={"labels": LABELS})
        id = stream.ok("POST", "/snapshots")["id"]
        (tmp_path / "snapshot").write_bytes(server.http.get(f"/snapshots/{id}").content)
        (served,) = stream.predict([encode_png(frame)], adapt=False)["predictions"]

    out = tmp_path / "model.onnx"
    done = forked(
        "m2a",
        "export",
        "--model",
        tiny[kind],
        "--snapshot",
        tmp_path / "snapshot",
        "--out",
        out,
        umask=0o027,
    )
    assert done.returncode == 0, done.stderr
    assert out.stat().st_mode & 0o777 == 0o640
    session = onnxruntime.InferenceSession(out)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["labels"]) == LABELS
    logits = session.run(None, {"pixels": np.stack([frame] * 5)})[0][0]
    task, framing = TASKS[metadata["task"]], Framing(frame.size)
    exported = task.read(torch.from_numpy(logits), LABELS, framing, Reporting(), 1)
    assert (exported.index, exported.confidence) == pytest.approx(
        (served["index"], served["confidence"]), abs=1e-4
    )
    if kind == "segmenter":
        assert np.array_equal(exported.mask, Image.open(BytesIO(base64.b64decode(served["mask"]))))
    (frozen,) = Stream(model, method="source").predict([frame])
    assert abs(frozen.confidence - exported.confidence) > 1e-3


def test_an_export_holds_a_whole_model_and_the_equalisers_repair(tiny, vit, tmp_path):
    stream, frames = (
        Stream(vit, method="cotta", learning_rate=1.0, enhance="spectrum"),
        murky_scenes(4),
    )
    stream.predict(frames)
    teacher = stream.state.tensors["weights"]  # which it would take a thousand steps to reach
    stream.state = replace(stream.state, tensors=stream.state.tensors | {"teacher": teacher})
    stream.save(snapshot := tmp_path / "snapshot")
    out = tmp_path / "model.onnx"
    done = forked("m2a", "export", "--model", tiny["vit"], "--snapshot", snapshot, "--out", out)
    assert done.returncode == 0, done.stderr
    (logits,) = onnxruntime.InferenceSession(out).run(None, {"pixels": np.stack(frames)})
    assert stream.state.equaliser.is_repairing
    assert torch.from_numpy(logits).softmax(1).amax(1).tolist() == pytest.approx(
        [answer.confidence for answer in stream.predict(frames, adapt=False)], abs=1e-4
    )


def test_an_export_of_a_detector_in_haze_lifts_it(load, tiny, data, tmp_path):
    model = load(tiny["detector"])
    photo = Image.open(min((data / "coco/images").iterdir())).resize(model.preprocessing.size[::-1])
    frame = Image.blend(photo, Image.new("RGB", photo.size, "silver"), 0.8)
    (stream := Stream(model)).predict(frame)
    assert stream.state.equaliser.dehazes
    stream.save(snapshot := tmp_path / "snapshot")
    out = tmp_path / "model.onnx"
    flags = "--model", tiny["detector"], "--snapshot", snapshot, "--out", out
    assert (done := forked("m2a", "export", *flags)).returncode == 0, done.stderr

    def confidences(each):
        return [box.confidence for box in each.predict(frame, threshold=0)[0].boxes[:3]]

    exported = confidences(Stream(load(out), method="source"))
    assert exported == pytest.approx(confidences(Stream(model, suppress="off")), abs=1e-4)
    assert exported != pytest.approx(confidences(Stream(model, method="source")), abs=1e-4)


@pytest.mark.parametrize("method", ["vida", "dpcore", "paid", "tca"])
def test_an_export_holds_what_a_baseline_adds_to_the_network(tiny, clip_folder, tmp_path, method):
    folder, labels = (clip_folder, ["cod", "eel"]) if method == "tca" else (tiny["vit"], None)
    quick = {"vida_adapter_momentum": 0.0, "dpcore_new_steps": 2}
    model = load_model(folder, labels=labels, device="cpu", precision="fp32")
    stream = Stream(model, method=method, guard=False, learning_rate=0.02, **quick)
    frames = [scene(number) for number in range(5)]
    before = [answer.confidence for answer in stream.predict(frames)]
    stream.save(snapshot := tmp_path / "snapshot")
    flags = ["--snapshot", snapshot, "--out", out := tmp_path / "model.onnx"]
    done = forked(
        "m2a", "export", "--model", folder, "--labels", ",".join(labels or "abcd"), *flags
    )
    assert done.returncode == 0, done.stderr
    (logits,) = onnxruntime.InferenceSession(out).run(None, {"pixels": np.stack(frames)})
    exported = torch.from_numpy(logits).softmax(1).amax(1).tolist()
    after = [answer.confidence for answer in stream.predict(frames, adapt=False)]
    assert pytest.approx(before, abs=1e-3) != exported == pytest.approx(after, abs=1e-4)


def test_another_formats_name_gets_one_line(tiny, tmp_path):
    done = forked("m2a", "export", "--model", tiny["vit"], "--out", "x.tflite", cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert "only ONNX, not .tflite; pass --out x.onnx" in line
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])


@pytest.mark.parametrize("name", ["x.pt", "x.engine", "x.json", "x.onnx.gz", "."])
def test_a_wrong_out_is_refused_before_any_work(tmp_path, name):
    with pytest.raises(DataError, match=r"--out .*\.onnx"):
        command("export", "--out", tmp_path / name, "--overwrite")


@pytest.mark.parametrize("murky", [True, False], ids=["with a repair", "without"])
def test_a_served_export_is_equalised_once_as_its_stream_is(tiny, tmp_path, murky):
    write_class_folders(tmp_path / "clean", ["cod", "eel"], each=12)
    own = ["--model", tiny["vit"]]
    done = forked(
        "m2a", "calibrate", tmp_path / "clean", *own, "--out", file := tmp_path / "c.json"
    )
    assert done.returncode == 0, done.stderr
    model = load_model(tiny["vit"], calibration=file, device="cpu", precision="fp32")
    stream, frames = Stream(model, budget=0, temporal_smoothing="off"), murky_scenes(32)
    if murky:
        stream.predict(frames)
    stream.save(snapshot := tmp_path / "snapshot")
    flags = ["--snapshot", snapshot, "--calibration", file, "--out", out := tmp_path / "m.onnx"]
    done = forked("m2a", "export", *own, *flags)
    assert done.returncode == 0, done.stderr
    expected = [answer.confidence for answer in stream.predict(frames)]
    assert stream.stats.equaliser.strength == 1

    as_first_released = onnx.load(out)
    metadata = {each.key: each.value for each in as_first_released.metadata_props}
    kept = ("format", "fingerprint", "step", "model", "task", "labels", "preprocessing")
    onnx.helper.set_model_props(
        as_first_released, {k: metadata[k] for k in kept} | {"version": "1"}
    )
    onnx.save(as_first_released, tmp_path / "first.onnx")
    # The original's mean and std are inside the file, so giving them again changes nothing.
    colours = {"mean": model.preprocessing.mean, "std": model.preprocessing.std}
    for served in (
        load_model(out, **colours),
        load_model(tmp_path / "first.onnx", calibration=file),
    ):
        answers = Stream(served, temporal_smoothing="off").predict(frames)
        assert [answer.confidence for answer in answers] == pytest.approx(expected, abs=2e-3)


def test_an_export_of_a_multi_label_classifier_keeps_its_tags(data, tmp_path):
    done = forked(
        "m2a",
        "export",
        "--model",
        data / "awkward/models/multi-label",
        "--out",
        tmp_path / "m.onnx",
    )
    assert done.returncode == 0, done.stderr
    (answer,) = Stream(load_model(tmp_path / "m.onnx")).predict(
        data / "awkward/sets/colours/magenta.png"
    )
    assert (answer.tags, answer.confidence) == (["red", "blue"], pytest.approx(0.953, abs=1e-3))
