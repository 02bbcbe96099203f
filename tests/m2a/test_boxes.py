"""Labelled boxes as tools export them, and their scores."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster
from PIL import ExifTags, Image

from m2a.data.box_scores import BoxTally
from m2a.data.boxes import Box
from m2a.data.layouts import find_splits
from m2a.data.masks import Mask
from m2a.data.samples import find_samples, readable
from m2a.errors import DataError
from m2a.media import read_image
from tests.support.boxes import CLASSES, coco, objects, write_coco, write_yolo
from tests.support.commands import command
from tests.support.damage import damaged_trees
from tests.support.scenes import write_class_folders, write_masked_frames

TRAIN, VAL = range(4), range(4, 8)
NAMES = "\n".join(CLASSES)


def edit(file, change):
    content = json.loads(file.read_bytes())
    change(content)
    file.write_text(json.dumps(content))


def roboflow_coco(root):
    def add_parent(content):
        children = [category | {"supercategory": "tank"} for category in content["categories"]]
        content["categories"] = [{"id": 0, "name": "tank", "supercategory": "none"}, *children]

    for split, numbers in (("train", TRAIN), ("valid", VAL)):
        edit(write_coco(root / split / "_annotations.coco.json", root / split, numbers), add_parent)


def roboflow_yolo(root):
    for split, numbers in (("train", TRAIN), ("valid", VAL)):
        write_yolo(root / split / "images", root / split / "labels", numbers)
    (root / "data.yaml").write_text(f"train: ../train/images\nnc: 3\nnames: {list(CLASSES)}")


def cocos_own(root):
    for split, numbers in (("train2017", TRAIN), ("val2017", VAL)):
        for kind in ("instances", "person_keypoints"):
            write_coco(root / f"annotations/{kind}_{split}.json", root / split, numbers)


def cvat_coco_subsets(root):
    for split, numbers in (("Train", TRAIN), ("Validation", VAL)):
        write_coco(root / f"annotations/instances_{split}.json", root / "images" / split, numbers)


def cvat_yolo_subsets(root):
    for split, numbers in (("Train", TRAIN), ("Validation", VAL)):
        write_yolo(root / f"obj_{split}_data", root / f"obj_{split}_data", numbers)
    (root / "obj.names").write_text(NAMES)


def ultralytics(root):
    for split, numbers in (("train", TRAIN), ("val", VAL)):
        write_yolo(root / "images" / split, root / "labels" / split, numbers)
    (root / "tank.yml").write_text("path: /gone\nnames:\n  2: tench\n  0: cod\n  1: sea bass\n")


def listed_splits(root):
    label_studio_yolo(root, range(8))
    (root / "train.txt").write_text("".join(f"./images/{n}.png\n" for n in TRAIN))
    (root / "val.txt").write_text("".join(f"C:\\tank\\images\\{n}.png\n" for n in VAL))


def label_img_splits(root):
    label_img(root / "train", TRAIN)
    label_img(root / "val")


def cvat_coco(root):
    write_coco(root / "annotations/instances_default.json", root / "images", VAL)


def cvat_yolo(root):
    write_yolo(root / "obj_train_data", root / "obj_train_data", VAL)
    (root / "obj.names").write_text(NAMES)
    (root / "train.txt").write_text("".join(f"data/obj_train_data/{n}.png\n" for n in VAL))


def ultralytics_unsplit(root):
    write_yolo(root / "images/train", root / "labels/train", VAL)
    (root / "data.yaml").write_text(f"names: {list(CLASSES)}")


def label_studio_coco(root):
    write_coco(root / "result.json", root / "images", VAL, "/data/upload/1/{}.png")


def label_studio_yolo(root, numbers=VAL):
    write_yolo(root / "images", root / "labels", numbers)
    (root / "classes.txt").write_text(NAMES)
    (root / "notes.json").write_text(json.dumps({"categories": [], "info": {}}))


def label_img(root, numbers=VAL):
    write_yolo(root, root, numbers)
    (root / "classes.txt").write_text(NAMES)


def assert_holds(data, numbers):
    samples = find_samples(data)
    assert [int(sample.path.stem) for sample in samples] == list(numbers)
    for sample, number in zip(samples, numbers, strict=True):
        assert sample.truth.classes == CLASSES
        assert sample.truth.boxes == tuple(Box(CLASSES[i], box) for i, box in objects(number))


@pytest.mark.parametrize(
    "write",
    [
        *(roboflow_coco, roboflow_yolo, cocos_own, cvat_coco_subsets, cvat_yolo_subsets),
        *(ultralytics, listed_splits, label_img_splits),
    ],
)
def test_an_export_with_splits_is_read(tmp_path, write):
    write(tmp_path)
    splits = find_splits(tmp_path)
    assert set(splits) == {"train", "val"}
    assert_holds(splits["train"], TRAIN)
    assert_holds(tmp_path, VAL)


@pytest.mark.parametrize(
    "write",
    [cvat_coco, cvat_yolo, ultralytics_unsplit, label_studio_coco, label_studio_yolo, label_img],
)
def test_an_export_without_splits_is_read(tmp_path, write):
    write(tmp_path)
    assert find_splits(tmp_path) == {}
    assert_holds(tmp_path, VAL)


@pytest.mark.parametrize(
    ("write", "inside", "given"),
    [
        (roboflow_yolo, "", "data.yaml"),
        (roboflow_yolo, "valid", "."),
        (roboflow_yolo, "valid/images", "."),
        (ultralytics, "images", "val"),
        (cocos_own, "", "val2017"),
        (cocos_own, "annotations", "instances_val2017.json"),
    ],
)
def test_a_part_of_an_export_may_be_given(tmp_path, monkeypatch, write, inside, given):
    write(tmp_path)
    monkeypatch.chdir(tmp_path / inside)
    assert_holds(Path(given), VAL)


def test_the_real_sets_are_read(data):
    everyday, tank = find_samples(data / "coco"), find_samples(data / "aquarium")
    assert (len(everyday), sum(len(sample.truth.boxes) for sample in everyday)) == (134, 1192)
    assert (len(tank), tank[0].truth.classes[:2]) == (127, ("fish", "jellyfish"))


def test_stray_text_and_json_leave_other_layouts_as_they_are(tmp_path):
    classes = write_class_folders(tmp_path / "classes", ["cod", "tench"], each=1)
    (classes / "cod/0.txt").write_text("0 0.5 0.5 0.2 0.2")
    (classes / "index.json").write_text(json.dumps({"images": [{"file_name": "cod/0.png"}]}))
    assert [sample.truth for sample in find_samples(classes)] == ["cod", "tench"]
    masked = write_masked_frames(tmp_path / "masked")
    write_coco(masked / "instances.json", masked / "images")
    assert isinstance(find_samples(masked)[0].truth, Mask)


def test_yolo_files_are_read_as_people_save_them(tmp_path):
    write_yolo(tmp_path, tmp_path, range(4))
    (tmp_path / "1.txt").unlink()
    (tmp_path / "2.txt").rename(tmp_path / "lost.txt")
    (tmp_path / "2.png").rename(tmp_path / "2.PNG")
    (tmp_path / "2.TXT").write_bytes(
        b"\xef\xbb\xbf1.0\t0.875 0.5 0.3125 5e-1 \r\n\r\n"
        b"0 0.25 0.5 0.75 0.125 0.5 1\r\n0 0.5 0.5 0 0\r\n4 0.5 0.5 1 1 0.93"
    )
    notes = []
    truths = [sample.truth for sample in find_samples(tmp_path, notes.append)]
    assert [truth.boxes for truth in truths[:3]] == [
        (),
        (),
        (
            Box("1", (0.71875, 0.25, 1, 0.75)),
            Box("0", (0.25, 0.125, 0.75, 1)),
            Box("4", (0, 0, 1, 1)),
        ),
    ]
    assert truths[0].classes == ("0", "1", "2", "3", "4")
    named = [re.search(r"lost.txt|1.png|2.TXT, line 4", note)[0] for note in notes]
    assert named == ["lost.txt", "1.png", "2.TXT, line 4"]


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    write_yolo(tmp_path, tmp_path, [1])
    (tmp_path / "1.txt").write_text("0 0.5 0.5 0.5 0.5 0.4 0.4 0.6 0.6")
    (tmp_path / "data.yaml").write_text("kpt_shape: [2, 2]\nnames: [cod]")
    assert find_samples(tmp_path)[0].truth.boxes == (Box("cod", (0.25, 0.25, 0.75, 0.75)),)


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("5.txt", "\n0 32 24 10 8", "5.txt, line 2 has 32, which looks like pixels"),
        ("5.txt", "3 .5 .5 .1 .1", "line 1 has the class 3, but .*classes.txt names only 0 to 2"),
        ("5.txt", "-1 .5 .5 .1 .1", "line 1 starts with -1"),
        ("5.txt", "0 nan .5 .1 .1", "line 1 has 'nan', which isn't a number"),
        ("5.txt", "0 0,5 0,5 0,1 0,1", "line 1 has '0,5'"),
        ("5.txt", "0 .5 .5 .1", "line 1 has 3 numbers after the class"),
        ("5.txt", "0 .5 .5 -.1 .1", "line 1 has a negative size"),
        ("data.yaml", "nc: 3\nnames: [cod,\n", "data.yaml, line 3 isn't valid YAML"),
        ("data.yaml", "names: [yes, no]", "data.yaml names the class 0 True; put its name in"),
        ("data.yaml", "names: cod", "data.yaml needs `names` as a list"),
    ],
)
def test_a_wrong_yolo_file_gets_one_line(tmp_path, name, content, problem):
    label_img(tmp_path)
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=rf"\A.*{problem}.*\Z"):
        find_samples(tmp_path)


@pytest.mark.parametrize(
    ("part", "change", "problem"),
    [
        ("images", {"file_name": "gone.png"}, "lists the image 'gone.png', which isn't in"),
        ("images", {"id": 0}, "images.1 repeats the id 0"),
        ("images", {"width": 48, "height": 64}, "it was turned or lost its EXIF"),
        ("annotations", {"bbox": [1, 1, float("nan"), 5]}, "annotations.1.bbox.2: .* finite"),
        ("annotations", {"bbox": [640, 1, 5, 5]}, "annotations.1 has the bbox"),
        ("annotations", {"category_id": 1}, "annotations.1 has the category_id 1, which no"),
        ("annotations", {"image_id": 99}, "annotations.1 has the image_id 99, which no"),
    ],
)
def test_a_wrong_coco_file_gets_one_line(tmp_path, part, change, problem):
    edit(write_coco(tmp_path / "boxes.json", tmp_path), lambda whole: whole[part][1].update(change))
    with pytest.raises(DataError, match=rf"\A.*boxes.json.*{problem}.*\Z"):
        find_samples(tmp_path)


def test_a_coco_file_that_is_cut_or_has_any_value_wrong_is_read_or_named(tmp_path):
    file = write_coco(tmp_path / "boxes.json", tmp_path, [2])
    text, lines = file.read_text(), []
    for end in range(40, len(text), 13):
        file.write_text(text[:end])
        with pytest.raises(DataError, match=r"boxes.json is damaged .* line 1 column"):
            find_samples(tmp_path)
    for damaged in damaged_trees(json.loads(text)):
        file.write_text(json.dumps(damaged))
        try:
            corners = [box.corners for box in find_samples(file)[0].truth.boxes]
            assert all(0 <= left < right <= 1 for left, _, right, _ in corners)
        except DataError as error:
            lines.append(str(error))
    assert len(lines) > 50
    assert [line for line in lines if "\n" in line or "boxes.json" not in line] == []


def test_coco_boxes_survive_resized_images_and_keep_their_crowds(tmp_path):
    content = coco({2: objects(2), 3: objects(3)}, size=(640, 480))
    content["annotations"][0] |= {"iscrowd": 1, "bbox": [-3, 240, 323, 242]}
    write_coco(tmp_path / "boxes.json", tmp_path, [2, 3]).write_text(
        json.dumps(content), "utf-8-sig"
    )
    (tmp_path / "3.png").write_bytes(b"not an image")
    (sample,) = readable(find_samples(tmp_path))
    assert [(box.corners, box.crowd) for box in sample.truth.boxes] == [
        ((0, 0.5, 0.5, 1), True),
        (objects(2)[1][1], False),
    ]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_a_turned_photographs_box_ends_on_its_object(tmp_path, orientation, suffix):
    stored, exif, path = Image.new("L", (64, 32)), Image.Exif(), tmp_path / f"0.{suffix}"
    stored.paste(255, (8, 0, 24, 8))
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(path, exif=exif)
    upright = read_image(path).convert("L")

    def lit(image):
        return tuple(np.divide(image.point(lambda v: v > 127).getbbox(), image.size * 2))

    # Only a quarter turn changes the size, and so tells how it was labelled.
    for shown in [upright, stored] if orientation > 4 else [upright]:
        content, notes = coco({0: [(0, lit(shown))]}, shown.size, name=path.name), []
        (tmp_path / "boxes.json").write_text(json.dumps(content))
        assert find_samples(tmp_path, notes.append)[0].truth.boxes[0].corners == lit(upright)
        assert ["drawn upright" in note for note in notes] == [True] * (orientation in (2, 3, 4))


@pytest.mark.parametrize(
    ("write", "given", "frames"),
    [(roboflow_yolo, "data.yaml", 8), (cocos_own, "annotations/instances_val2017.json", 4)],
)
def test_a_box_set_calibrates(tiny, tmp_path, capsys, write, given, frames):
    write(tmp_path)
    arguments = [tmp_path / given, "--model", tiny["vit"], "--out", tmp_path / "spectrum.json"]
    command("calibrate", *arguments)
    assert f"from {frames} frames" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("seed", range(4))
def test_ap_is_the_scorers_own_on_pixels(seed):
    random, tally, true, found = np.random.default_rng(seed), BoxTally(5), [], []
    for image in range(12):
        size, count = np.tile(random.integers(50, 900, 2), 2), random.integers(6)
        corners = random.uniform((0, 0, 0.55, 0.55), (0.45, 0.45, 1, 1), (count, 4))
        labelled = np.c_[corners, random.integers(1, 4, count), random.random(count) < 0.2]
        guessed = np.repeat(labelled, 3, axis=0)
        guessed[:, :4] += random.uniform(-0.05, 0.05, (3 * count, 4))
        guessed[::3, 4], guessed[:, 5] = random.integers(5, size=count), random.random(3 * count)
        tally.add(labelled, guessed, 0.5)
        for rows, listed, last in ((labelled, true, "iscrowd"), (guessed, found, "score")):
            for row in rows:
                left, top, right, bottom = (row[:4] * size).tolist()
                box = {"image_id": image, "bbox": [left, top, right - left, bottom - top]}
                box |= {"category_id": int(row[4]), "id": len(listed) + 1, "area": 2000}
                listed.append(box | {last: int(row[5]) if last == "iscrowd" else float(row[5])})
    ids = {"images": [{"id": n} for n in range(12)], "categories": [{"id": n} for n in range(5)]}
    truth = COCO(ids | {"annotations": true})
    scorer = COCOeval_faster(truth, truth.loadRes(found), "bbox")
    scorer.run()
    assert 5 < tally.ap < tally.ap50 < 100
    assert (tally.ap, tally.ap50) == pytest.approx(100 * scorer.stats[:2])
    by_class = 100 * scorer.eval["precision"][..., 0, -1].mean((0, 1))
    assert tally.class_aps == pytest.approx({index: by_class[index] for index in (1, 2, 3)})


def test_counts_leave_out_crowds_and_choose_a_threshold():
    def rows(*boxes):
        return [(0, 0, 1, 1, *box) for box in boxes]

    tally = BoxTally(4)
    tally.add(rows((0, 0), (0, 0), (0, 1)), rows((0, 0.9), (0, 0.35), (1, 0.5), (0, 0.28)), 0.5)
    tally.add(rows((2, 0)), rows((2, 0.33), (2, 0.1)), 0.5)
    assert tally.true.tolist() == [2, 0, 1, 0]
    assert (tally.count_error, tally.class_count_errors) == (0.5, {0: 0.5, 1: 0.5, 2: 0.5})
    assert tally.best_threshold() == 0.31


def test_nothing_found_or_nothing_to_find_scores_zero(monkeypatch):
    tally = BoxTally(2)
    tally.add([], [(0, 0, 1, 1, 0, 0.1)], 0.5)
    assert (tally.ap, tally.class_aps, tally.count_error) == (0, {}, 0)
    tally = BoxTally(2)
    tally.add([(0, 0, 1, 1, 1, 0)], [], 0.5)
    assert (tally.ap, tally.ap50, tally.class_aps, tally.count_error) == (0, 0, {1: 0}, 1)
    monkeypatch.setitem(sys.modules, "faster_coco_eval", None)
    with pytest.raises(DataError, match="needs the `detection` extra"):
        _ = tally.only([0]).ap
