"""What the commands store: who may read it, and what happens when it is damaged."""

import json
import os
from random import Random

import pytest

from evaluation.replay.bookmark import Bookmark
from evaluation.replay.plan import Planned
from evaluation.report.comparisons import comparisons
from evaluation.report.tables import tables
from evaluation.results import read_results
from evaluation.variants import FROZEN
from m2a.errors import DataError
from tests.support.damage import damaged_trees
from tests.support.processes import ROOT, forked, python
from tests.support.scenes import write_class_folders

RELEASE = ROOT / "tests/released/cb32e94"
NOT_OURS = [b"", b"\0" * 99, b"\xff\xfe{", b"[]", b"null", b"{}", b"<html>", b"[" * 100_000]


def open_bookmark(folder):
    results = read_results(RELEASE)
    planned = Planned(FROZEN, "given", 4, results["runs"][0]["settings"], 1, stages=[])
    return Bookmark(folder, {"model": results["model"]}, [planned])


def test_a_cut_bookmark_gets_one_line_and_is_left_as_it_is(server, tmp_path):
    data, cut = (
        write_class_folders(tmp_path / "data", ["cod", "tench"]),
        tmp_path / "unfinished.json",
    )
    cut.write_bytes(half := (RELEASE / cut.name).read_bytes()[:3000])
    done = forked("m2a", "replay", "folder", "--data", data, "--url", server.url, "--out", tmp_path)
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"error: {cut} is damaged")
    assert "delete it to start this replay over" in line
    assert (done.returncode, cut.read_bytes()) == (1, half)


@pytest.mark.parametrize(
    ("name", "read"), [("unfinished.json", open_bookmark), ("results.json", read_results)]
)
def test_a_file_of_another_kind_is_named(tmp_path, name, read):
    for content in NOT_OURS:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(DataError, match=rf"\A.*{name} is.*\Z"):
            read(tmp_path)


def test_a_bookmark_with_any_digit_changed_is_refused_or_means_the_same(tmp_path):
    run, path = read_results(RELEASE)["runs"][0], tmp_path / "unfinished.json"
    open_bookmark(tmp_path).finish(run)
    text, refused = path.read_text(), 0
    for place in Random(0).sample([n for n, sign in enumerate(text) if sign.isdigit()], 50):
        path.write_text(f"{text[:place]}{9 - int(text[place])}{text[place + 1 :]}")
        try:
            assert open_bookmark(tmp_path).runs == [run]
        except DataError:
            refused += 1
    assert refused > 40


def test_results_with_any_value_wrong_give_tables_or_one_line(tmp_path):
    lines = []
    for damaged in damaged_trees(read_results(RELEASE)):
        (tmp_path / "results.json").write_text(json.dumps(damaged))
        try:
            assert len(list(tables(comparisons([read_results(tmp_path)])))) == 2
        except DataError as error:
            lines.append(str(error))
    assert [line for line in lines if "\n" in line or "results.json" not in line] == []
    assert any("(runs.1.mean_error: Field required)" in line for line in lines)


def test_the_gauntlets_files_follow_the_umask_and_a_damaged_cache_is_made_again(server, tmp_path):
    data, out = write_class_folders(tmp_path / "data", ["cod", "tench"]), tmp_path / "out"
    command = ["m2a", "gauntlet", "--url", server.url, "--data", data, "--out", out]
    command += ["--frames", 8, "--streams", "fog"]
    options = {"env": os.environ | {"M2A_CACHE": str(out / "cache")}, "umask": 0o027}
    assert python(*command, **options).returncode == 0
    written = {(path.suffix, path.stat().st_mode & 0o777) for path in out.rglob("*.*")}
    assert written == {(".json", 0o640), (".png", 0o640)}

    results = (out / "results.json").read_bytes()
    cut, short = (out / "cache/gauntlet").iterdir()
    cut.write_bytes(cut.read_bytes()[:20])
    short.write_text(json.dumps({"errors": [0.0], "served_frozen": 0.0}))
    done = python(*command, **options)
    assert (done.returncode, done.stderr.count("its stream is run again")) == (0, 2)
    assert (out / "results.json").read_bytes() == results
