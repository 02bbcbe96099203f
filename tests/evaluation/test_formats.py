"""Other tools' data through the commands, with models whose right answers are known."""

import csv
import json
import shutil

import pytest
from PIL import Image

from evaluation.replay import bookmark
from evaluation.replay.scorecard import Scorecard
from evaluation.scoring.boxes import BoxScorer
from m2a import Stream, load_model
from m2a.data.boxes import Box, Boxes
from m2a.data.samples import Sample
from m2a.errors import DataError
from tests.support.commands import command
from tests.support.processes import Server
from tests.support.scenes import scene, write_class_folders

COLOURS = {(1, 0): "red", (0, 1): "blue", (1, 1): "magenta", (0, 0): "black"}


def replay(server, data, out, *flags):
    """The frozen model's scores."""
    options = ["--url", server.url, "--data", data, "--out", out, "--method", "source", *flags]
    command("replay", "folder", *options)
    return json.loads((out / "results.json").read_text())["runs"][0]["domains"][0]


def finetune(data, model, out, *flags):
    options = ["--model", model, "--out", out, "--head-only", "--precision", "fp32", *flags]
    command("finetune", data, *options)
    return json.loads((out / "config.json").read_text())


def zipped(folder, into):
    return shutil.make_archive(into / "export", "zip", folder.parent, folder.name)


def write_tags(folder, rows):
    """Each row has a frame's colour, and its labels for red and blue."""
    folder.mkdir(exist_ok=True)
    lines = ["filename, blue, red"]
    for number, (colour, red, blue) in enumerate(rows):
        frame = Image.blend(Image.new("RGB", (32, 32), colour), scene(number), 0.1)
        frame.save(folder / f"{number}.png")
        lines.append(f"{number}.png, {blue}, {red}")
    (folder / "_classes.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def one_box(data, tmp_path_factory):
    with Server(data / "awkward/models/one-box", tmp_path_factory.mktemp("state")).ready() as found:
        yield found


@pytest.fixture(scope="module")
def tagger(data, tmp_path_factory):
    model = data / "awkward/models/multi-label"
    with Server(model, tmp_path_factory.mktemp("state")).ready() as running:
        yield running


@pytest.mark.parametrize("name", ["cvat-rotated", "yolo-tracked", "coco-no-bbox", "voc"])
def test_a_detector_that_is_right_scores_100(one_box, data, tmp_path, name):
    folder = data / "awkward/sets" / name
    for given in (folder, zipped(folder, tmp_path)):
        assert replay(one_box, given, tmp_path / "out")["ap"] == pytest.approx(100)


def test_cvats_masks_are_scored(one_box, data, tmp_path):
    folder = tmp_path / "masks"
    shutil.copytree(data / "awkward/sets/coco-no-bbox/images", folder / "images")
    content = json.loads(next((data / "awkward/sets/coco-no-bbox").rglob("*.json")).read_text())
    runs = {"size": [96, 128], "counts": [54 * 96 + 18, *[60, 36] * 19, 60, 18 + 54 * 96]}
    for annotation in content["annotations"]:
        annotation |= {"iscrowd": 1, "segmentation": runs, "bbox": [54, 18, 20, 60]}
    (folder / "instances_default.json").write_text(json.dumps(content))
    scores = replay(one_box, folder, tmp_path / "out")
    assert (scores["ap"], scores["class_boxes"]) == (pytest.approx(100), {"fish": 4})


def test_pascals_names_match_cocos():
    boxes = tuple(Box(name, (0, 0, 1, 1)) for name in ("motorbike", "tv", "sofa"))
    scorer = BoxScorer(["couch", "tv", "motorcycle", "sofa"])
    (truth,) = scorer.truths([Sample(None, Boxes(boxes, ("tv",)))])
    assert [row[4] for row in truth.rows] == [2, 1, 3]


def test_a_zip_of_voc_trains_a_detector(data, tiny, tmp_path, capsys):
    archive = zipped(data / "awkward/sets/voc", tmp_path)
    config = finetune(archive, tiny["vit"], tmp_path / "out", "--epochs", 1, "--image-size", 32)
    assert (config["task"], config["labels"]) == ("detection", ["fish"])
    assert "6 frames to train on, 2 to validate on" in capsys.readouterr().out


def test_roboflows_classes_train_and_score(data, tagger, tiny, tmp_path):
    folder = data / "awkward/sets/classes-csv"
    config = finetune(folder, tiny["vit"], tmp_path / "model", "--epochs", 1)
    assert (config["task"], config["labels"]) == ("classification", ["blue", "red"])
    for given in (folder, folder / "valid", zipped(folder, tmp_path)):
        scores = replay(tagger, given, tmp_path / "out")
        assert (scores["error"], scores["class_recall"]) == (0, {"red": 100, "blue": 100})


def test_a_frame_is_wrong_unless_all_its_tags_are_right(tagger, tmp_path, monkeypatch):
    rows = [(colour, *tags) for tags, colour in COLOURS.items()] + [("magenta", 1, 0)]
    archive, out = zipped(write_tags(tmp_path / "tags", rows), tmp_path), tmp_path / "out"
    added, add = [], Scorecard.add

    def interrupted_once(scorecard, *batch):
        added.append(scorecard.batches)
        if added == [0, 1]:
            raise KeyboardInterrupt
        add(scorecard, *batch)

    monkeypatch.setattr(bookmark, "LEAST_SECONDS_APART", 0)
    monkeypatch.setattr(Scorecard, "add", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        replay(tagger, archive, out, "--batch-size", 3)
    scores = replay(tagger, archive, out, "--batch-size", 3)
    assert added == [0, 1, 1]
    assert (scores["error"], scores["class_recall"]) == (20, {"red": 100, "blue": 100})
    assert scores["class_precision"] == {"red": 100, "blue": pytest.approx(200 / 3)}
    command("report", out, "--out", tmp_path / "report")
    (row,) = csv.DictReader((tmp_path / "report/class_f1.csv").read_text().splitlines())
    assert (float(row["red"]), float(row["blue"])) == (100, 80)


def test_tags_are_refused_where_a_frame_has_one_class(server, tiny, tmp_path):
    folder = write_tags(tmp_path / "tags", [("red", 1, 0), ("magenta", 1, 1)] * 4)
    problem = r"multi-label, since .*1.png has the tags blue, red"
    with pytest.raises(DataError, match=problem):
        replay(server, folder, tmp_path / "out")
    with pytest.raises(DataError, match=problem):
        finetune(folder, tiny["vit"], tmp_path / "model", "--task", "classification")


def test_tags_train_a_multi_label_model_that_stays_one(tiny, tmp_path):
    folder = write_tags(tmp_path / "tags", [(c, *tags) for tags, c in COLOURS.items()] * 7)
    first, second = tmp_path / "first", tmp_path / "second"
    config = finetune(folder, tiny["vit"], first, "--learning-rate", 0.03, "--epochs", 40)
    assert (config["task"], config["labels"]) == ("multi-label", ["blue", "red"])
    more = write_class_folders(tmp_path / "more", ["red", "green", "blue"])
    config = finetune(more, first, second, "--epochs", 1, "--learning-rate", 1e-6)
    assert (config["task"], config["labels"]) == ("multi-label", ["blue", "red", "green"])
    for model in (first, second):
        stream = Stream(load_model(model, precision="fp32"), method="source")
        answers = stream.predict([folder / f"{number}.png" for number in range(4)])
        found = [set(answer.tags) - {"green"} for answer in answers]
        assert found == [{"red"}, {"blue"}, {"red", "blue"}, set()]
