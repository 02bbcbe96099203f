"""Roboflow's CSV files, and others like them."""

import pytest

from m2a.data.boxes import Box
from m2a.data.samples import find_samples, listed_images
from m2a.errors import DataError
from tests.support.boxes import write_frames

BOXES = "filename,width,height,class,xmin,ymin,xmax,ymax\n"


def read(folder, text, name="_classes.csv", notes=None):
    write_frames(folder, range(3))
    (folder / name).write_text(text, "utf-8")
    samples = find_samples(folder, [].append if notes is None else notes.append)
    return [getattr(sample.truth, "names", sample.truth) for sample in samples]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_classes.csv", "filename, Cod, sea bass\n0.png, 0, 1\n1.png, 1, 0\n"),
        (
            "tags.csv",
            "\ufeffMy tank\n\nCod;File Name;sea bass\r\n0,0;0.png;1,0\r\n\r\n1e+00;1.png;0",
        ),
        ("tags.csv", ",path,Cod,sea bass,note\n0,0.png,FALSE,TRUE,dark\n1,1.png,TRUE,FALSE,\n"),
        ("labels.csv", "filename,class\n0.png,sea bass\n1.png,Cod\n"),
    ],
)
def test_one_tag_for_each_image_is_its_class(tmp_path, name, text):
    assert read(tmp_path, text, name) == ["sea bass", "Cod"]


def test_an_image_may_have_several_tags_or_none(tmp_path):
    text = "filename,label,class,image\n0.png,1,0,1\n1.png,0,0,0\n2.png,0,1,0"
    assert read(tmp_path, text) == [("label", "image"), (), ("class",)]
    assert [path.name for path in listed_images(tmp_path / "_classes.csv")][2] == "2.png"


def test_a_name_that_was_kept_from_being_a_formula_is_read_as_it_was(tmp_path):
    assert read(tmp_path, "filename,'+1,'t Zand\n0.png,1,1") == [("+1", "'t Zand")]


def test_an_unlabelled_image_is_left_out_and_named(tmp_path):
    text, notes = "filename, Unlabeled, cod, eel\n0.png, 0, 1, 0\n1.png, 1, 0, 0\n", []
    assert read(tmp_path, text, notes=notes) == ["cod"]
    assert notes == [f"left out, as marked Unlabeled: {tmp_path / '1.png'}"]


def test_boxes_are_gathered_by_image(tmp_path):
    rows = "0.png,64,48,cod,16,12,48,36\n\n1.png,64,48,,,,,\n0.png,64,48,Cod,0,0,16.0,12\n"
    truths = read(tmp_path, BOXES + rows, "_annotations.csv")
    cods = (Box("cod", (0.25, 0.25, 0.75, 0.75)), Box("cod", (0, 0, 0.25, 0.25)))
    assert [truth.boxes for truth in truths] == [cods, ()]


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("_classes.csv", "filename,cod,eel\n0.png,0.9,0.1", "line 2 has '0.9' for 'cod'"),
        ("_classes.csv", "filename,bass, sea,eel\n0.png,1,0", "line 2 has '' for 'eel'"),
        ("tags.csv", "filename,cod\n0.png,1\n1.png,0\n2.png,l", "line 4 has 'l' for 'cod'"),
        ("_classes.csv", "filename,cod,Cod\n0.png,1,0", "two columns named Cod"),
        ("boxes.csv", "image,class,x1,y1,x2,y2\n0.png,cod,1,1,9,9", "seems to hold boxes"),
        ("_annotations.csv", f"{BOXES}gone.png", "line 2 lists 'gone.png', which isn't in"),
        ("_annotations.csv", "0.png,16,12,48,36,cod", "needs a header line"),
        ("_annotations.csv", f"{BOXES}0.png,64,48,cod,16,12,48,", "line 2, ymax has ''"),
        ("_annotations.csv", f"{BOXES}0.png,64,48,cod,.1,.1,.5,.5", "in pixels, not shares"),
        ("_annotations.createml.json", "[]", "format of .*createml.json isn't one that is read"),
    ],
)
def test_a_wrong_table_gets_one_line(tmp_path, name, text, problem):
    with pytest.raises(DataError, match=rf"\A.*{problem}.*\Z"):
        read(tmp_path, text, name)
