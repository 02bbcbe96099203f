"""What COCO and YOLO hold in place of a plain box, or after it."""

import json

import numpy as np
import pytest
from faster_coco_eval.core import mask as masks

from m2a.data.samples import find_samples
from m2a.errors import DataError
from tests.support.boxes import SIZE, coco, write_frames

MIDDLE = (0.25, 0.25, 0.75, 0.75)
BOX, DIAMOND = "0.5 0.5 0.5 0.5", "0.5 0.25 0.75 0.5 0.5 0.75 0.25 0.5"
SMALL = "0.7 0.7 0.2 0.2"
# Column by column: 16 empty ones, and then 32 with the middle half set.
RUNS = {"size": [48, 64], "counts": [16 * 48 + 12, *[24] * 63, 12 + 16 * 48]}


def read_coco(folder, annotation, **more):
    write_frames(folder, [0])
    content = coco({0: [(0, MIDDLE)] * 2}) | more
    content["annotations"][0] |= annotation
    (folder / "boxes.json").write_text(json.dumps(content))
    return find_samples(folder)[0].truth.boxes[0]


def read_yolo(folder, *lines):
    write_frames(folder, [0])
    (folder / "0.txt").write_text("".join(f"0 {line}\n" for line in lines))
    return [box.corners for box in find_samples(folder)[0].truth.boxes]


def compressed(scale):
    pixels = np.zeros(np.multiply(SIZE[::-1], scale), np.uint8, order="F")
    pixels[12 * scale : 36 * scale, 16 * scale : 48 * scale] = 1
    coded = masks.encode(pixels)
    return {"size": list(pixels.shape), "counts": coded["counts"].decode()}


@pytest.mark.parametrize(
    "annotation",
    [
        {"bbox": [20, 8, 24, 32], "attributes": {"rotation": 90.0}},
        {"bbox": None, "segmentation": [[16, 12, 30, 12, 30, 20], [40, 30, 48, 30, 48, 36]]},
        {"bbox": [], "segmentation": [16, 12, 48, 12, 48, 36]},
        {"bbox": [0, 0, 0, 0], "segmentation": RUNS},
        {"bbox": None, "segmentation": compressed(2)},
        {"segmentation": RUNS, "attributes": {"rotation": 30}},  # an ellipse, turned already
    ],
)
def test_a_coco_box_is_the_one_around_its_shape(tmp_path, annotation):
    assert read_coco(tmp_path, annotation).corners == MIDDLE


def test_a_box_that_is_turned_a_little_grows(tmp_path):
    box = read_coco(tmp_path, {"bbox": [22, 14, 20, 20], "attributes": {"rotation": 45}})
    reach = 200**0.5
    expected = np.divide([32 - reach, 24 - reach, 32 + reach, 24 + reach], SIZE * 2)
    assert box.corners == pytest.approx(expected)


@pytest.mark.parametrize(
    ("annotation", "more", "is_crowd"),
    [
        ({}, {}, True),
        ({"attributes": {"occluded": False}}, {}, False),
        ({}, {"licenses": [{"name": "", "id": 0, "url": ""}]}, False),
        ({"attributes": {"occluded": False, "is_crowd": True}}, {}, True),
        ({"attributes": {"occluded": False}, "segmentation": []}, {}, True),
    ],
)
def test_cvats_masks_count_and_cocos_crowds_do_not(tmp_path, annotation, more, is_crowd):
    box = read_coco(tmp_path, {"iscrowd": 1, "segmentation": RUNS} | annotation, **more)
    assert (box.corners, box.crowd) == (MIDDLE, is_crowd)


@pytest.mark.parametrize(
    ("annotation", "problem"),
    [
        ({"bbox": None}, "has neither a bbox nor a segmentation"),
        ({"bbox": [32, 24, 20, 10, 45]}, "has a rotation"),
        ({"rotation": 30}, "has a rotation"),
        ({"bbox_mode": 0}, "isn't a left, top, width and height"),
        ({"bbox": None, "segmentation": [[1, 2, 3, 4, 5]]}, "a polygon needs an x and a y"),
        ({"bbox": None, "segmentation": RUNS | {"counts": [5, 5]}}, "don't add up"),
        ({"bbox": None, "segmentation": RUNS | {"counts": "abc"}}, "is damaged"),
    ],
)
def test_a_coco_shape_that_is_unclear_gets_one_line(tmp_path, annotation, problem):
    with pytest.raises(DataError, match=rf"\A.*boxes.json, annotations.0.*{problem}.*\Z"):
        read_coco(tmp_path, annotation)


@pytest.mark.parametrize("shape", [BOX, DIAMOND])
@pytest.mark.parametrize(
    "ends", [["0.9"], ["7"], ["0.9 1", "0.8 2"], ["0.9 12", "0.8"], ["1 0", "0.8 -1", "0.7 3"]]
)
def test_a_confidence_and_an_id_leave_a_yolo_shape_as_it_is(tmp_path, shape, ends):
    assert read_yolo(tmp_path, *(f"{shape} {end}" for end in ends)) == [MIDDLE] * len(ends)


def test_a_lone_track_is_told_from_a_polygon_that_ends_on_the_edge(tmp_path):
    assert read_yolo(tmp_path, f"{BOX} 0.9 1") == [MIDDLE]
    assert read_yolo(tmp_path, f"{BOX} 1 0.9", f"{BOX} 4 0.9") == [MIDDLE] * 2
    assert read_yolo(tmp_path, "0.25 0.5 0.75 0.5 0.75 1 0.25 1") == [(0.25, 0.5, 0.75, 1)]
    assert read_yolo(tmp_path, f"{DIAMOND} 0.25 1", DIAMOND) == [(0.25, 0.25, 0.75, 1), MIDDLE]


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ([f"{DIAMOND} 0.9 1"], "may be a corner, or a confidence and a track's id"),
        ([f"{BOX} 1.57"], "if it is a rotation"),
        ([f"{BOX} 0.9 1 0.3"], "only a confidence and a track's id may follow a box"),
        ([f"{DIAMOND} 0.3", DIAMOND], "has 9 numbers after the class"),
        ([f"{SMALL} 0.65 0.7"], "kpt_shape"),
        ([f"{SMALL} 0.65 0.7 0.75 0.7"], "kpt_shape"),
        ([f"{BOX} 0.4 0.4 2 0 0 0 0.6 0.6 1"], "kpt_shape"),
        ([f"{SMALL} 0.65 0.7 0.98 0.75 0.7 0.97 0.91 3"], "kpt_shape"),
    ],
)
def test_a_yolo_line_that_is_unclear_gets_one_line(tmp_path, lines, problem):
    with pytest.raises(DataError, match=rf"\A.*0.txt, line 1 .*{problem}.*\Z"):
        read_yolo(tmp_path, *lines)


def test_keypoints_are_passed_over_once_they_are_declared(tmp_path):
    (tmp_path / "data.yaml").write_text("kpt_shape: [2, 3]")
    assert read_yolo(tmp_path, f"{BOX} 0.4 0.4 2 0.6 0.6 1 0.9 3") == [MIDDLE]


@pytest.mark.parametrize("corners", [3, 4, 5, 20])
def test_polygons_of_any_size_are_not_taken_for_anything_else(tmp_path, corners):
    random = np.random.default_rng(corners)
    angles = random.uniform(0, 7, (200, 1)) + np.arange(corners) * 2 * np.pi / corners
    circle = np.stack([np.cos(angles), np.sin(angles)], 2)
    points = random.uniform(0.1, 0.9, (200, 1, 2)) + circle * random.uniform(0.02, 0.3, (200, 1, 2))
    points = points.clip(0, 1).round(4)
    found = read_yolo(tmp_path, *(" ".join(f"{v:g}" for v in each.ravel()) for each in points))
    assert np.array_equal(found, np.hstack([points.min(1), points.max(1)]))
