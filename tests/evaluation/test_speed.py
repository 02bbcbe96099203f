import io
import json
import subprocess
import sys

import pytest
import torch
from PIL import Image

from evaluation.speed import detector
from evaluation.speed.load import full_hd_jpegs
from evaluation.speed.plain import Plain
from evaluation.speed.subject import Subject
from m2a import Stream
from m2a.adapt.masks import Masker
from m2a.errors import DataError
from tests.support.processes import python
from tests.support.scenes import scene


def test_the_plain_loop_takes_the_same_steps_as_ours(tiny, vit):
    plain, stream = Plain(Subject(str(tiny["vit"]), False, "cpu", "fp32")), Stream(vit, guard=False)
    for step in range(3):
        images = [scene(10 * step + n) for n in range(10)]
        plain.masker = Masker(stream.state.settings, stream.state.random())
        plain.step(torch.stack([vit.preprocessing.frame(image) for image in images]))
        stream.predict(images)
    assert torch.allclose(
        torch.cat(plain.trained), stream.state.tensors["weights"].cpu(), atol=5e-5
    )


def test_every_part_reports_its_figures(tiny, tmp_path):
    small = "--rounds 1 --cameras 4 --seconds 1 --streams 20 --requests 64 --budgets= --frames 16"
    small += " --peer-workers 1 --peer-batches 4 --abusers v2 --decoders 16"
    parts = "--parts steps,labels,host,cameras,spare,streams,requests,neighbours"
    flags = [
        "--model",
        tiny["vit"],
        "--out",
        tmp_path,
        "--precision",
        "fp32",
        *small.split(),
        *parts.split(),
    ]
    done = python("evaluation.speed", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "results.json").read_bytes())
    assert (results["format"], results["version"]) == ("m2a-speed", 1)
    assert (len(results["steps"]), len(results["requests"])) == (7, 4)
    assert results["labels"]["ours, fp32"] == {"same %": 100}
    assert results["host"]["many views in murk"]["repairs"] == 1
    assert min(row["ms"] for row in results["host"].values()) > 0
    assert results["spare"]["most steps of a stream"] > 0
    assert results["cameras"]["LitServe, frozen"].keys() >= {
        "frames/s",
        "p50 ms",
        "p95 ms",
        "peak MB",
    }
    assert results["streams"]["of those 20, in memory"] == 20
    (row,) = results["neighbours"]["16 decoders"].values()
    assert (row["frames"] > 0, row["refused"]) == (True, 0)
    assert 0 < row["peak MB"] < row["bound MB"]


def test_full_hd_frames_are_covered_with_photographs_at_their_own_size(tmp_path, monkeypatch):
    monkeypatch.setattr("evaluation.speed.load.PICTURES", 1)
    with pytest.raises(DataError, match="isn't a folder of images"):
        full_hd_jpegs(tmp_path)
    Image.new("RGB", (700, 500), "white").save(tmp_path / "1.png")
    Image.new("RGB", (300, 400), "grey").save(tmp_path / "2.png")
    frame = Image.open(io.BytesIO(*full_hd_jpegs(tmp_path))).convert("L")
    assert (frame.size, frame.getextrema()[0] > 100) == ((1920, 1080), True)
    assert [frame.getpixel((x, 10)) > 200 for x in (690, 710, 990, 1010)] == [1, 0, 0, 1]


def test_the_in_process_part_needs_no_server_library():
    absent = ["fastapi", "pydantic_settings", "rich", "prometheus_client", "litserve", "psutil"]
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import evaluation.speed.__main__"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_bare_script_finds_the_boxes_that_a_yolox_stream_does(data):
    rows = list(detector.measure(data / "yolox/yolox_nano.onnx", data / "coco/images", rounds=1))
    assert len(rows) == 6
    for row in rows:
        assert row["ours_boxes"] == pytest.approx(row["bare_boxes"], rel=0.1)
        assert min(row["bare_boxes"], row["bare_ms"], row["ours_ms"]) > 0
