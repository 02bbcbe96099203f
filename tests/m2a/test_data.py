import pytest

from m2a.data.labels import match_labels
from m2a.data.samples import find_samples
from m2a.data.scores import Tally
from m2a.errors import DataError
from tests.support.scenes import write_class_folders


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
