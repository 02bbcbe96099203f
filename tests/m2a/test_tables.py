"""Users' CSV files and lists of classes."""

import pytest

from m2a.cli import names
from m2a.data.samples import find_samples
from m2a.errors import DataError
from service.feed.cameras import Camera, read_cameras


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def test_an_unclosed_quote_is_an_error_that_names_its_line(data):
    with pytest.raises(DataError, match="line 2 opens a quote"):
        read_cameras(data / "awkward/unclosed-quote.csv", Camera())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('b,cod,"dark', "line 3 opens a quote"),
        ('b,cod,"dark\nc,cod,"blurred"\nd,cod,\n', "line 3 opens a quote"),
        ('b,cod,"dark\n' + "c,cod,\n" * 30_000, "line 3 opens a quote"),
        ('b,"cod\nc,cod"\n', "line 3 has a line break in its label"),
    ],
    ids=["last", "before another", "long file", "closed by chance"],
)
def test_a_stray_quote_swallows_no_rows(saved, rows, message):
    with pytest.raises(DataError, match=message):
        find_samples(saved(f"path,label,note\na,cod,\n{rows}"))


def test_a_note_may_take_several_lines_and_is_named_if_they_look_like_rows(saved, capsys):
    table = saved('path,label,note\n"a" ,cod,"two\r\nlines" \nb,cod,5" long\nc,cod,"\nd,cod,"\n')
    rows = [sample.columns for sample in find_samples(table)]
    assert [row["note"] for row in rows[:2]] == ["two\nlines", '5" long']
    assert capsys.readouterr().err == f"warning: {table}: quotes make one row of lines 5 to 6\n"


def test_invisible_marks_make_no_new_class(saved):
    table = saved("path,label\na,cod\0\nb,\x1b[32mcod\x1b[0m\n\ufeffpath,label\nc,\u200bcod\n")
    assert [sample.columns["label"] for sample in find_samples(table)] == ["cod"] * 3


@pytest.mark.parametrize("column", ["batch_size", "Batch Size", "batch-size", "BatchSize"])
@pytest.mark.parametrize("size", ["4", "4.0", "4,00"])
def test_a_batch_size_is_read_however_it_is_spelled(saved, capsys, column, size):
    [camera] = read_cameras(saved(f"Stream;Source;FPS;{column}\na;a.mp4;0,5;{size}"), Camera())
    assert (camera.fps, camera.batch_size, type(camera.batch_size)) == (0.5, 4, int)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("size", ["4.5", "0", "nan", "inf", "four"])
def test_a_batch_size_that_is_no_count_is_refused(saved, size):
    with pytest.raises(DataError, match="batch_size of a must be a whole number"):
        read_cameras(saved(f"stream,source,batch_size\na,a.mp4,{size}"), Camera())


def test_ignored_columns_are_named_and_repeated_ones_refused(saved, capsys):
    read_cameras(saved("stream,source,Frame rate,,empty\na,a.mp4,5,north,"), Camera())
    assert "ignoring 'frame rate', 'column 4';" in capsys.readouterr().err
    with pytest.raises(DataError, match="two columns named fps"):
        read_cameras(saved("stream,source,fps,FPS\na,a.mp4,1,2"), Camera())


def test_labels_come_from_a_list_or_a_file(saved):
    assert names("cod, sea bass") == ["cod", "sea bass"]
    assert names(str(saved("cod,sea bass\n"))) == ["cod", "sea bass"]
    assert names(str(saved("cod, Gadus\r\npike\r\n", "a,b.txt"))) == ["cod, Gadus", "pike"]
    with pytest.raises(DataError, match="names no classes"):
        names(str(saved("\n")))


@pytest.mark.parametrize("again", ["sea bass", "Sea Bass", "sea_bass"])
def test_labels_that_name_a_class_twice_are_refused(saved, again):
    for text in (f"sea bass,cod,{again}", str(saved(f"sea bass\ncod\n{again}\n"))):
        with pytest.raises(DataError, match=rf"'sea bass' \(index 0\) and '{again}' \(index 2\)"):
            names(text)
