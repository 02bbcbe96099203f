from unicodedata import normalize

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from evaluation.benchmarks.folder import Selection, read_folder
from evaluation.scoring.classes import ClassScorer
from evaluation.scoring.masks import MaskScorer
from m2a.data.labels import match_labels
from m2a.data.samples import find_samples
from m2a.data.scores import Tally
from m2a.errors import DataError
from m2a.train.data import prepare_data
from tests.support.scenes import scene, write_class_folders, write_masked_frames


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/1.png,cod\nb/2.png,sea bass\n",
        "\ufeffPath;Label\r\na\\1.png;cod\r\n;\r\nb\\2.png;sea bass\r\n",
        'Tank 3, March\n\nLABEL\t path \tnote\ncod\ta/1.png\t\n"sea bass"\tb/2.png\tblurred',
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "frames.csv").write_bytes(text.encode())
    found = [(sample.path, sample.truth) for sample in find_samples(tmp_path / "frames.csv")]
    assert found == [(tmp_path / "a/1.png", "cod"), (tmp_path / "b/2.png", "sea bass")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,class\na.png,cod", "header"),
        (b"path,label\na.png,", "line 2 has no label"),
        (b"path,label\na.png,bass, sea", "more cells"),
        ("path,label\na.png,børs".encode("cp1252"), "UTF-8"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(tmp_path, content, message):
    (tmp_path / "frames.csv").write_bytes(content)
    with pytest.raises(DataError, match=message):
        find_samples(tmp_path / "frames.csv")


def test_stray_files_are_passed_over_and_frames_keep_their_order(tmp_path):
    write_class_folders(tmp_path, ["cod"], each=11)
    for stray in (".DS_Store", "cod/._0.png", "cod/Thumbs.db"):
        (tmp_path / stray).write_text("x")
    assert [sample.path.stem for sample in find_samples(tmp_path)] == list(map(str, range(11)))


def prepared(data, *, val=None, group_by=None, labels=None):
    """What `finetune` would train on, and all that it says."""
    notes = []
    return prepare_data([data], val, group_by, labels, 0, notes.append), "\n".join(notes)


def replayed(data, labels, scorer=ClassScorer):
    reading = read_folder(Selection(data, ["none"], 5, scorer(labels)))
    return [frame.truth for frame in reading.domains[0].frames], reading.origin


def test_every_file_and_class_that_is_left_out_is_named(tmp_path, capsys):
    write_class_folders(tmp_path, ["cod", "eel"])
    for path in ("pike/1.HEIC", "ray/1.jpg", "cod/clip.mp4", "cod/cut.png", "loose.png"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text("x")
    (tmp_path / "cod/Thumbs.db").write_text("x")
    (tmp_path / "cod/more").symlink_to(tmp_path / "eel")
    (tmp_path / "sole").mkdir()
    for number in range(2):
        scene(number).save(tmp_path / f"sole/{number}.avif")

    data, said = prepared(tmp_path)
    assert data.labels == ["cod", "eel", "sole"]
    assert len(replayed(tmp_path, [*data.labels, "ray"])[0]) == 14
    for output in (said, capsys.readouterr().err):
        for name in ("1.HEIC", "ray/1.jpg", "clip.mp4", "cut.png", "loose.png", "cod/more"):
            assert name in output
        assert "the class 'pike' is left out" in output
        assert "the class 'ray' is left out" in output
        assert "Thumbs" not in output
    assert "No frames to train on for: dab" in prepared(tmp_path, labels=[*data.labels, "dab"])[1]


def write_splits(root, layout, counts):
    for split, count in counts.items():
        if layout == "classes":
            write_class_folders(root / split, ["cod", "eel"], each=count // 2)
            continue
        write_masked_frames(root / split, count)
        if layout == "splits under images":
            for part in ("images", "masks"):
                (root / part).mkdir(exist_ok=True)
                (root / split / part).rename(root / part / split)
            (root / split).rmdir()
    return root


@pytest.mark.parametrize("layout", ["classes", "masks", "splits under images"])
@pytest.mark.parametrize("val", ["val", "valid", "Validation"])
def test_a_data_sets_own_splits_are_used(tmp_path, layout, val):
    root = write_splits(tmp_path, layout, {"train": 8, val: 4, "test": 6})
    data, said = prepared(root)
    assert data.labels == (["cod", "eel"] if layout == "classes" else ["0", "1"])
    assert (len(data.training), len(data.validation)) == (8, 4)
    assert "Left for `m2a replay`" in said
    assert prepared(root, val=root)[0] == data
    truths, origin = replayed(root, data.labels, ClassScorer if layout == "classes" else MaskScorer)
    assert len(truths) == 6
    assert origin.endswith("test")


def test_splits_that_are_missing_or_unlabelled(tmp_path):
    root = write_splits(tmp_path / "a", "classes", {"train": 12, "test": 4})
    data, _ = prepared(root)
    assert (len(data.training), len(data.validation)) == (10, 2)

    root = write_splits(tmp_path / "b", "classes", {"train": 8, "val": 4})
    write_class_folders(root, ["test"])
    assert f"not a labelled split: {root / 'test'}" in prepared(root)[1]
    assert replayed(root, ["cod", "eel"])[1].endswith("val")

    with pytest.raises(DataError, match="no labels in them"):
        prepared(write_class_folders(tmp_path / "c", ["train", "val", "test"]))
    with pytest.raises(DataError, match="no train/"):
        prepared(write_splits(tmp_path / "d", "classes", {"val": 4, "test": 4}))


def test_a_folder_of_data_sets_isnt_silently_taken_for_classes(tmp_path):
    with pytest.raises(DataError, match="day holds images and masks"):
        prepared(write_splits(tmp_path / "a", "masks", {"day": 4, "dusk": 4}))
    _, said = prepared(write_splits(tmp_path / "b", "classes", {"train": 4, "later": 4}))
    assert "train is taken for one class" in said


@pytest.mark.parametrize("classes", [["bus", "car", "train"], ["invalid", "valid"]])
def test_a_class_may_be_named_like_a_split(tmp_path, classes):
    assert prepared(write_class_folders(tmp_path, classes))[0].labels == classes


@pytest.mark.parametrize(("one", "other"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_match_however_they_are_stored(tmp_path, one, other):
    here, there = normalize(one, "mérou"), normalize(other, "mérou")
    expected = ["mullet", normalize("NFC", "mérou")]
    write_class_folders(tmp_path / "a", [here, "mullet"])
    write_class_folders(tmp_path / "b", [there, "mullet"])
    assert prepared(tmp_path / "a", val=tmp_path / "b")[0].labels == expected
    assert prepared(tmp_path / "a", labels=["mullet", there])[0].labels == expected
    assert match_labels([here.upper()], ["mullet", there]) == {here.upper(): 1}

    (tmp_path / "a" / here / "0.png").rename(tmp_path / "a" / here / f"{there}.png")
    rows = f"path,label\na/{there}/{here}.png,{here}\na/{there}/1.png,{there}\n"
    (tmp_path / "frames.csv").write_text(rows, encoding="utf-8")
    assert replayed(tmp_path / "frames.csv", [there, "mullet"])[0] == [0, 0]

    road = write_masked_frames(tmp_path / "road")
    (road / "images/0.png").rename(road / f"images/{here}.png")
    (road / "masks/0.png").rename(road / f"masks/{there}.png")
    assert len(find_samples(road)) == 8


def with_masks(folder, change, suffix=".png"):
    """A white disc on black for each frame, as `change` leaves it."""
    write_masked_frames(folder, size=(96, 80))
    for number, path in enumerate(list((folder / "masks").iterdir())):
        disc = Image.new("L", (96, 80))
        ImageDraw.Draw(disc).circle((40 + number, 40), 25, fill=255)
        path.unlink()
        change(disc).save(path.with_suffix(suffix))
    return folder


@pytest.mark.parametrize(
    ("change", "suffix", "cause"),
    [
        (lambda m: m.filter(ImageFilter.GaussianBlur(1)), ".png", "soft edges"),
        (lambda m: m.filter(ImageFilter.GaussianBlur(5)).convert("RGB"), ".png", "soft edges"),
        (lambda m: m.filter(ImageFilter.BoxBlur(1)), ".png", "soft edges"),
        (lambda m: m, ".png", "only 0 and 255"),
        (lambda m: m.point(lambda v: v // 2), ".png", "grey levels"),
        (lambda m: m.point(lambda v: v // 255), ".jpg", "is a JPEG"),
        (lambda m: Image.merge("RGB", [m, m, m.point(lambda v: 0)]), ".png", "is coloured"),
        (lambda m: Image.fromarray(np.asarray(m, np.float32) / 300), ".tif", "fractions"),
    ],
)
def test_a_picture_of_a_mask_is_refused_with_the_cause(tmp_path, change, suffix, cause):
    with_masks(tmp_path, change, suffix)
    for labels in (None, ["water", "fish"]):
        with pytest.raises(DataError, match=cause):
            prepared(tmp_path, labels=labels)
    with pytest.raises(DataError, match=cause):
        replayed(tmp_path, ["water", "fish"], MaskScorer)


def test_masks_of_one_bit_of_many_classes_or_in_another_folder_are_read(tmp_path):
    one_bit = with_masks(tmp_path / "a", lambda mask: mask.convert("1"))
    (one_bit / "masks").rename(one_bit / "Annotations")
    scene(0).save(one_bit / "Annotations/spare.png")
    data, said = prepared(one_bit)
    assert data.labels == ["0", "1"]
    assert "spare.png" in said

    blocks = Image.fromarray(np.arange(120, dtype=np.uint8).reshape(10, 12))
    many = with_masks(tmp_path / "b", lambda m: blocks.resize(m.size, Image.Resampling.NEAREST))
    assert len(prepared(many)[0].labels) == 120
    sparse = with_masks(tmp_path / "c", lambda mask: mask.point(lambda v: v // 2))
    assert len(prepared(sparse, labels=list(map(str, range(128))))[0].labels) == 128


def test_names_match_by_label_synonym_index_or_wnid():
    labels = ["tench, Tinca tinca", "Sea bass", "crane", "crane"]
    assert match_labels(["tinca_tinca", "sea-bass", "03"], labels) == {
        "tinca_tinca": 0,
        "sea-bass": 1,
        "03": 3,
    }
    assert match_labels(["n01443537"], ["?"] * 1000) == {"n01443537": 1}
    for name, message in (("crane", "fits the classes"), ("pike", "match none")):
        with pytest.raises(DataError, match=message):
            match_labels([name], labels)


def test_scores_against_values_worked_out_by_hand():
    tally = Tally(3)
    tally.add([0, 0, 0, 1, -1], [0, 0, 1, 1, 2])
    assert tally.error == 25
    assert tally.class_ious == pytest.approx({0: 100 * 2 / 3, 1: 50})
