import json
import zipfile
from io import BytesIO

import pytest
from faster_coco_eval import COCO
from PIL import Image

from m2a import load_model
from m2a.data.samples import find_samples
from m2a.train.data import prepare_data
from tests.service.test_review import kept, label
from tests.support.boxes import write_coco
from tests.support.commands import command
from tests.support.processes import Server
from tests.support.scenes import scenes

ANNOTATIONS = "annotations/instances_default.json"


def exported(stream, folder):
    reply = stream.call("GET", "/review/export")
    folder.with_suffix(".zip").write_bytes(reply.content)
    zipfile.ZipFile(BytesIO(reply.content)).extractall(folder)
    return json.loads((folder / ANNOTATIONS).read_bytes()), reply.headers.get("X-M2A-Warning", "")


def test_a_detectors_frames_are_exported_with_their_boxes_and_trained_on(
    detector, tiny, tmp_path, capsys
):
    stream = detector.stream(review_frames=8, roi=[0.5, 0, 1, 1])
    assert stream.call("GET", "/review/export").status_code == 404
    replies = []
    for image, threshold in zip(
        scenes(6, size=(128, 64)), [0.1, 0.1, 1, 0.1, 0.1, 0.1], strict=True
    ):
        stream.ok("PATCH", "/settings", json={"threshold": threshold})
        replies += stream.predict([image])["predictions"]
    agreed, disputed, *_ = sorted(kept(stream), key=lambda frame: frame["time"])
    label(stream, agreed, agreed["served"])
    label(stream, disputed, {})

    content, _ = exported(stream, folder := tmp_path / "tank")
    coco = COCO(str(folder / ANNOTATIONS))
    for image, reply in zip(content["images"], replies, strict=True):
        assert Image.open(folder / "images/default" / image["file_name"]).size == (64, 64)
        for found, served in zip(coco.imgToAnns[image["id"]], reply["boxes"], strict=True):
            left, top, right, bottom = served["box"]
            box = pytest.approx([left - 64, top, right - left, bottom - top], abs=0.02)
            assert (coco.cats[found["category_id"]]["name"], found["bbox"]) == (
                served["label"],
                box,
            )
    first, second, *others = content["images"]
    assert [first["operator_counts"], second["operator_counts"]] == [agreed["served"], {}]
    assert second["file_name"].endswith("-counted-nothing.png")
    assert not any("counted" in image["file_name"] for image in (first, *others))

    options = ["--model", tiny["detector"], "--out", tmp_path / "model", "--epochs", 1]
    command("finetune", tmp_path / "tank.zip", *options, "--head-only", "--precision", "fp32")
    output = capsys.readouterr().out
    assert "are model-labelled" in output
    assert "don't match an operator's count" in output
    assert "4 frames to train on" in output
    assert load_model(tmp_path / "model").labels == [each["name"] for each in content["categories"]]

    # A camera's frames may be murky, so the equaliser is calibrated on the other data.
    write_coco(tmp_path / "own/result.json", tmp_path / "own/images")
    data = prepare_data([folder, tmp_path / "own"], None, None, None, 0, print)
    assert (len(data.truths), {path.parts[-3] for path in data.clean}) == (13, {"own"})

    # A labelling tool keeps the names and the boxes, and drops the rest.
    for image in content["images"]:
        del image["operator_counts"]
    (folder / "review.json").unlink()
    (folder / ANNOTATIONS).write_text(json.dumps(content | {"info": {}}))
    assert len(find_samples(folder, print)) == 6


def test_frames_without_a_detectors_answer_or_their_files_are_left_out(tiny, tmp_path):
    state = tmp_path / "state"
    with Server(tiny["vit"], state).ready() as classifier:
        stream = classifier.stream("tank", review_frames=8)
        stream.predict(scenes(1))
        label(stream, kept(stream)[0], "cod")
    with Server(tiny["detector"], state).ready() as detector:
        stream = detector.stream("tank", review_frames=8)
        assert stream.call("GET", "/review/export").status_code == 404
        stream.predict(scenes(4))
        whole, *lost = kept(stream, labelled=False)
        for frame in (whole, *lost):
            label(stream, frame, {})
        files = [state / "review" / frame["id"].replace("-", "/") for frame in lost]
        files[0].with_suffix(".png").unlink()
        files[1].with_suffix(".json").unlink()
        files[2].with_suffix(".json").write_text("{")
        content, warning = exported(stream, tmp_path / "tank")
    assert "left out 3 of 5 frames" in warning
    assert [whole["id"] in image["file_name"] for image in content["images"]] == [True]
