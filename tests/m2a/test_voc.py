"""Pascal VOC, as Pascal and the labelling tools write it."""

import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from m2a.data.boxes import Box
from m2a.data.layouts import find_splits
from m2a.data.samples import find_samples, listed_images
from m2a.errors import DataError
from tests.support.boxes import CLASSES, SIZE, objects, voc, voc_object, write_frames, write_voc

TRAIN, VAL = range(4), range(4, 8)
COD = voc_object("cod", (17, 13, 48, 36))
MIDDLE = (0.25, 0.25, 0.75, 0.75)
CVAT = "<source><annotation>Unknown</annotation><image>Unknown</image></source>"


def write_lists(folder, **lists):
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in lists.items():
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))


def pascal(root):
    year = root / "VOCdevkit/VOC2012"
    write_voc(year / "JPEGImages", year / "Annotations")
    write_frames(year / "JPEGImages", [8])  # its test images have no labels
    flagged = [f"{n} {-1 if n % 2 else 1:2}" for n in VAL]
    lists = {"train": TRAIN, "val": VAL, "trainval": range(8), "test": [8], "cod_val": flagged}
    write_lists(year / "ImageSets/Main", **lists)
    write_lists(year / "ImageSets/Segmentation", train=[1], val=[5])
    (root / "VOCdevkit/VOCcode").mkdir()
    for folder in ("SegmentationClass", "SegmentationObject"):
        (year / folder).mkdir()
        for number in (1, 5):
            Image.new("L", SIZE, number).save(year / folder / f"{number}.png")


def trainval_and_test(root):
    write_voc(root / "JPEGImages", root / "Annotations")
    write_lists(root / "ImageSets/Main", trainval=TRAIN, test=[f"{n}.png" for n in VAL])


def roboflow(root):
    source = "<source><database>roboflow.com</database></source>"
    for split, numbers in (("train", TRAIN), ("valid", VAL)):
        write_voc(root / split, root / split, numbers, (1, 1, 1, 1), source)


def mirrored_splits(root):
    for split, numbers in (("train", TRAIN), ("val", VAL)):
        write_voc(root / "images" / split, root / "annotations" / split, numbers)


def cvat(root):
    write_voc(root / "JPEGImages/day", root / "Annotations/day", VAL, (0, 0, 0, 0), CVAT)
    write_lists(root / "ImageSets/Main", default=[f"day/{n}" for n in VAL])
    (root / "SegmentationClass").mkdir()


def label_img(root):
    write_voc(root, root, VAL, header="<filename>renamed.jpg</filename>")


def label_studio(root):
    write_voc(root / "images", root / "Annotations", VAL)


def fifty_one(root):
    write_voc(root / "data", root / "labels", VAL)


def assert_holds(data, numbers):
    samples = find_samples(data)
    assert [int(sample.path.stem) for sample in samples] == list(numbers)
    for sample, number in zip(samples, numbers, strict=True):
        assert sample.truth.boxes == tuple(Box(CLASSES[i], box) for i, box in objects(number))


def read(folder, text, encoding="utf-8", notes=None):
    write_frames(folder, [0])
    (folder / "0.xml").write_text(text, encoding)
    return find_samples(folder, [].append if notes is None else notes.append)[0].truth.boxes


@pytest.mark.parametrize("write", [pascal, trainval_and_test, roboflow, mirrored_splits])
def test_a_set_with_splits_is_read(tmp_path, write):
    write(tmp_path)
    splits = find_splits(tmp_path)
    assert len(splits) == 2
    assert_holds(splits["train"], TRAIN)
    assert_holds(tmp_path, VAL)


@pytest.mark.parametrize("write", [cvat, label_img, label_studio, fifty_one])
def test_a_set_without_splits_is_read(tmp_path, write):
    write(tmp_path)
    assert find_splits(tmp_path) == {}
    assert_holds(tmp_path, VAL)


@pytest.mark.parametrize("given", [".", "JPEGImages", "Annotations", "ImageSets/Main/cod_val.txt"])
def test_a_part_of_a_set_may_be_given(tmp_path, monkeypatch, given):
    pascal(tmp_path)
    monkeypatch.chdir(tmp_path / "VOCdevkit/VOC2012")
    assert_holds(Path(given), VAL)


def test_test_images_without_labels_are_not_taken_for_empty_ones(tmp_path):
    trainval_and_test(tmp_path)
    for number in VAL:
        (tmp_path / f"Annotations/{number}.xml").unlink()
    assert_holds(tmp_path, TRAIN)


def test_class_folders_stay_so_beside_their_boxes(tmp_path):
    for name in ("cod", "eel"):
        write_voc(tmp_path / "Images" / name, tmp_path / "Annotations" / name, [1])
    assert [sample.truth for sample in find_samples(tmp_path / "Images")] == ["cod", "eel"]


def test_masks_are_read_when_asked_for_and_are_never_frames(tmp_path):
    pascal(tmp_path)
    year = tmp_path / "VOCdevkit/VOC2012"
    for given in ("SegmentationClass", "ImageSets/Segmentation/val.txt"):
        (sample,) = find_samples(year / given)
        assert (sample.path.name, np.unique(sample.truth.read())) == ("5.png", [5])
    assert [int(path.stem) for path in listed_images(tmp_path)] == list(range(9))
    assert [int(path.stem) for path in listed_images(year / "ImageSets/Main/val.txt")] == list(VAL)


def test_real_fog_is_read(data):
    samples = find_samples(data / "dawn")
    assert (len(samples), sum(len(sample.truth.boxes) for sample in samples)) == (300, 1951)


def turned_by(degrees):
    attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    return f"<attributes>{attribute}</attributes>"


@pytest.mark.parametrize(
    "text",
    [
        voc(voc_object(" cod\n", ("17.0", " 13 ", "48.00", 36))),
        voc(COD, size=(0, 0)),
        f"<annotation>{COD}</annotation>",
        voc(voc_object("cod", (33, 25, 96, 72)), size=(128, 96)),
        voc(voc_object("cod", (17, 13, 48, 36), COD.replace("object", "part").replace("48", "20"))),
        voc(voc_object("cod", (20, 8, 44, 40), turned_by(270.0))),
        voc(voc_object("cod", (16, 12, 48, 36), turned_by(0.0))),
        voc(
            "<object><name>cod</name><robndbox><cx>32</cx><cy>24</cy><w>24</w><h>32</h>"
            f"<angle>{math.pi / 2}</angle></robndbox></object>"
        ),
        voc(COD).replace("<annotation>", '<annotation xmlns="urn:voc" verified="yes">'),
        voc(COD).replace("annotation>", "Annotation>").replace("xmin", "XMin"),
    ],
)
def test_a_box_is_read_however_it_is_written(tmp_path, text):
    assert read(tmp_path, text) == (Box("cod", MIDDLE),)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
def test_a_declared_encoding_holds(tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{voc(COD.replace("cod", "børs"))}'
    assert read(tmp_path, text, encoding) == (Box("børs", MIDDLE),)


def test_a_set_with_a_zero_counts_from_zero_and_difficult_objects_are_not_scored(tmp_path):
    boxes = voc_object("Cod", (0, 0, 16, 12), "<difficult>1</difficult>")
    boxes += voc_object("cod", (16, 12, 48, 36))
    assert read(tmp_path, voc(boxes)) == (Box("Cod", (0, 0, 0.25, 0.25), True), Box("Cod", MIDDLE))


def test_images_and_files_without_their_other_half_are_named(tmp_path):
    write_frames(tmp_path, range(4))
    (tmp_path / "lost.xml").write_text(voc(COD))
    (tmp_path / "2.png.xml").write_text(voc(COD))
    (tmp_path / "other.xml").write_text(voc(f"<filename>C:\\tank\\3.png</filename>{COD}"))
    notes = []
    read(tmp_path, voc(COD), notes=notes)
    assert [len(sample.truth.boxes) for sample in find_samples(tmp_path)] == [1, 0, 1, 1]
    assert [Path(note).name for note in notes] == ["lost.xml", "1.png"]


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (voc(COD)[:-20], "0.xml is damaged"),
        (f'<?xml version="1.0" encoding="gb2312"?>{voc(COD)}', "save it as XML in UTF-8"),
        (f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>{voc("&e10;")}', "0.xml is damaged"),
        (f'<!DOCTYPE a [<!ENTITY e SYSTEM "0.png">]>{voc("&e;")}', "undefined entity"),
        (voc(COD.replace("cod", "")), "object 1 has no <name>"),
        (voc(COD + COD.replace("17", "17,5")), "object 2, <xmin> has '17,5'"),
        (voc(COD.replace("<ymax>36</ymax>", "")), "<ymax> has ''"),
        (voc(voc_object("cod", (30, 20, 10, 8))), "isn't from top left to bottom right"),
        (voc(voc_object("cod", MIDDLE)), "in pixels, not shares"),
        (voc(voc_object("cod", (17, 13, 48, 36), "<angle>30</angle>")), "has a rotation"),
        (voc("<object><name>cod</name><polygon/></object>"), "has no <bndbox>"),
        (voc(COD, size=(64, 64)), "size of '0.png' as 64×64, but it is 64×48"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_file_gets_one_line(tmp_path, text, problem):
    with pytest.raises(DataError, match=rf"\A.*{problem}.*\Z"):
        read(tmp_path, text)


def test_a_wrong_layout_gets_one_line(tmp_path):
    for year in ("VOC2007", "VOC2012"):
        trainval_and_test(tmp_path / year)
    with pytest.raises(DataError, match="holds 2 VOC sets; give one"):
        find_samples(tmp_path)
    (tmp_path / "VOC2007/JPEGImages/5.png").unlink()
    with pytest.raises(DataError, match=r"test.txt, line 2 lists '5.png', which isn't in"):
        find_samples(tmp_path / "VOC2007")
    write_frames(tmp_path / "cvat/images", [0])
    (tmp_path / "cvat/annotations.xml").write_text("<annotations><image/></annotations>")
    with pytest.raises(DataError, match=r"format of .*annotations.xml isn't one that is read"):
        find_samples(tmp_path / "cvat")
