"""Answers from OpenVINO's graphs, against torch's."""

import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn

from m2a import Stream, load_model
from m2a.errors import ModelError
from m2a.models import checkpoint
from m2a.models.backends.base import Pass
from m2a.models.compiling import cache, choosing
from m2a.models.hardware import has_onednn
from m2a.models.parameters import Weights
from tests.support.scenes import scene, scenes

pytestmark = pytest.mark.skipif(not has_onednn(torch.device("cpu")), reason="needs an x86 CPU")
PLAIN = {"size": 32, "mean": (0.5,) * 3, "std": (0.25,) * 3, "task": "classification"}


def load(source, runtime="openvino", precision="fp32", **options):
    return load_model(source, device="cpu", precision=precision, runtime=runtime, **options)


def adapted(model, seed):
    random = torch.Generator().manual_seed(seed)

    def changed(values):
        return values * (1 + 0.2 * torch.rand(values.shape, generator=random))

    parameters = {name: changed(group) for name, group in model.source.parameters.items()}
    return Weights(parameters, changed(model.source_statistics))


def pixels(model, count, first=0):
    return torch.stack([model.preprocessing.frame(scene(first + n)) for n in range(count)])


def convolutions(*last):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.Tanh()]
    layers += [nn.MaxPool2d(2), nn.Conv2d(32, 32, 3)]  # of values that may be negative
    layers += [nn.BatchNorm2d(32), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(32, 5), *last)


@pytest.fixture(scope="module")
def compiled(tiny):
    return {kind: load(tiny[kind]) for kind in ("vit", "resnet", "segmenter")}


@pytest.mark.parametrize("kind", ["vit", "resnet", "segmenter"])
def test_each_row_gets_what_torch_gives_its_own_stream(compiled, kind, monkeypatch):
    model = compiled[kind]
    weights = [
        adapted(model, 1),
        model.source,
        adapted(model, 2),
        Weights({}, model.source_statistics),
    ]
    passes = [Pass([pixels(model, (1, 5, 9, 2)[n], 5 * n)], each) for n, each in enumerate(weights)]
    wanted = [model.backend.forward(each.views[0], each.weights)[0] for each in passes]
    monkeypatch.setattr(model.backend, "forward", None)  # so that torch can't answer
    for outcome, output in zip(model.backend.run(passes), wanted, strict=True):
        assert torch.allclose(outcome.logits[0], output.logits, atol=1e-3, rtol=1e-3)
        assert torch.allclose(outcome.features, output.features, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("method", ["m2a", "cotta", "vdp"])
@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_stream_answers_and_learns_as_it_does_on_torch(compiled, tiny, kind, method):
    models = compiled[kind], load(tiny[kind], "torch")
    assert [model.backend.runtime for model in models] == ["openvino", "torch"]
    streams = [Stream(model, method=method, guard=False, min_batch=4) for model in models]
    for first, count in [(0, 4), (4, 1), (5, 3), (8, 1)]:
        ours, torchs = (stream.predict(scenes(count, first)) for stream in streams)
        assert [p.confidence for p in ours] == pytest.approx(
            [p.confidence for p in torchs], abs=2e-3
        )
    assert streams[0].stats.step == 2


def test_a_stream_can_be_sent_to_another_process(compiled):
    stream = Stream(compiled["vit"])
    stream.predict(scenes(8))
    assert pickle.loads(pickle.dumps(stream)).predict(scenes(4, 9)) == stream.predict(scenes(4, 9))


def test_in_int8_a_convolutions_frame_is_near_fp32_and_blind_to_its_neighbours():
    exact, model = (
        load(convolutions(), "torch", **PLAIN),
        load(convolutions(), "auto", "int8", **PLAIN),
    )
    frame, weights = model.backend.normalise(pixels(model, 1)), adapted(model, 1)

    def logits(model, neighbour):
        return model.backend.run([Pass([torch.cat([frame, neighbour])], weights)])[0].logits[0][0]

    ours, wanted = logits(model, 0 * frame), logits(exact, frame)
    assert torch.allclose(ours, logits(model, 100 * frame), atol=1e-6)
    assert 0 < (ours - wanted).norm() < 0.05 * wanted.norm()


def test_a_graph_is_traced_once_and_again_when_it_is_damaged(tiny, tmp_path, monkeypatch):
    traces, trace = [], choosing.trace
    monkeypatch.setenv("M2A_CACHE", str(tmp_path))
    monkeypatch.setattr(choosing, "trace", lambda *given: traces.append(1) or trace(*given))
    first, second = (Stream(load(tiny["vit"])).predict(scenes(2)) for _ in range(2))
    assert (first, len(traces)) == (second, 1)
    [weights] = tmp_path.glob("graphs/*/graph.bin")
    for count, damaged in enumerate([b"cut", bytes(weights.stat().st_size)], 2):
        weights.unlink()
        weights.write_bytes(damaged)
        assert (Stream(load(tiny["vit"])).predict(scenes(2)), len(traces)) == (first, count)

    monkeypatch.setattr(cache, "MOST_BYTES", 1)
    load(tiny["retrained"])
    assert (len([*tmp_path.glob("graphs/*")]), weights.exists()) == (1, False)


def test_it_needs_no_cache_that_can_be_written(tiny, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("M2A_CACHE", str(tmp_path / "file"))
    assert load(tiny["vit"]).backend.runtime == "openvino"


class ByBatchSize(nn.Module):
    def forward(self, logits):
        return logits if len(logits) > 1 else -logits


def test_auto_leaves_a_network_on_torch_if_its_trace_is_wrong_or_slower(monkeypatch, tmp_path):
    assert load(convolutions(), "auto", **PLAIN).backend.runtime == "torch"  # it is too small
    monkeypatch.setattr(checkpoint, "LEAST_COMPILED_WEIGHTS", 0)
    for least_speeds, runtime in [((0, 1e6), "openvino"), ((1e6, 0), "torch")]:
        monkeypatch.setenv("M2A_CACHE", str(tmp_path / runtime))
        for each in least_speeds:  # the first verdict stands
            monkeypatch.setattr(choosing, "LEAST_SPEED", each)
            assert load(convolutions(), "auto", **PLAIN).backend.runtime == runtime
    monkeypatch.setattr(choosing, "LEAST_SPEED", 0)
    assert load(convolutions(ByBatchSize()), "auto", **PLAIN).backend.runtime == "torch"
    with pytest.raises(ModelError, match="differ from torch's"):
        load(convolutions(ByBatchSize()), **PLAIN)


def test_a_runtime_that_cant_be_had_says_what_to_do(tiny):
    with pytest.raises(ModelError, match="one of auto, torch, openvino"):
        load(tiny["vit"], "tensorrt")
    with pytest.raises(ModelError, match="m2a export"):
        load(tiny["detector"], "auto", "int8")


@pytest.mark.parametrize(("runtime", "precision"), [("openvino", "auto"), ("auto", "int8")])
def test_an_onnx_detector_finds_the_same_things(data, runtime, precision):
    file, image = data / "yolox/yolox_nano.onnx", min((data / "coco/images").iterdir())
    models = [
        load(file, *each, layout="yolox") for each in [("auto", "auto"), (runtime, precision)]
    ]
    assert [model.backend.runtime for model in models] == ["onnxruntime", "openvino"]
    for tracking in ("off", "on"):  # which takes frames in their own shape
        streams = (Stream(model, threshold=0.6, tracking=tracking) for model in models)
        usual, ours = (stream.predict(image)[0].boxes for stream in streams)
        assert [box.label for box in ours] == [box.label for box in usual] != []
        assert ours[0].box == pytest.approx(usual[0].box, abs=8 if precision == "int8" else 0.1)


def test_openvino_reports_to_nobody(tmp_path):
    """A stand-in for its telemetry, which it would import if it could."""
    (tmp_path / "openvino_telemetry.py").write_text("import os; os._exit(7)")
    for module, status in [("openvino", 7), ("m2a.models.compiling.graphs", 0)]:
        done = subprocess.run([sys.executable, "-c", f"import {module}"], cwd=tmp_path)
        assert done.returncode == status
