import csv
import json
import re
from io import StringIO

import numpy as np
import pytest

from evaluation.play import Answered
from evaluation.replay.bookmark import Bookmark
from evaluation.replay.plan import Planned
from evaluation.replay.scorecard import DomainScore
from evaluation.report import formats
from evaluation.report.entries import Entry, Estimate, comparisons
from evaluation.report.plots import sweeps
from evaluation.report.tables import Table, tables
from evaluation.results import read_results
from evaluation.variants import FROZEN
from tests.support.processes import ROOT, python
from tests.support.scenes import write_class_folders

RELEASE = ROOT / "tests/released/cb32e94"


@pytest.fixture(scope="module")
def replayed(server, tmp_path_factory):
    out = tmp_path_factory.mktemp("replay")
    data = write_class_folders(out / "<b>data", ["cod", "tench"])
    done = python(
        *("evaluation.replay", "folder", "--url", server.url, "--data", data, "--out", out),
        *("--corruptions", "contrast,pixelate,brightness", "--order", "shuffled,sorted"),
        *("--method", "tent,m2a+guard", "--batch-size", "3,6"),
    )
    assert done.returncode == 0, done.stderr
    assert "Estimated time" in done.stdout
    return out


def test_a_replay_leaves_tables_and_a_page_that_needs_no_other_file(replayed):
    runs = json.loads((replayed / "results.json").read_bytes())["runs"]
    rows = list(csv.DictReader((replayed / "error.csv").read_text().splitlines()))
    assert [row["name"] for row in rows[:2]] == ["frozen, shuffled", "tent batch_size=3, shuffled"]
    means = [float(row["mean"]) for row in rows]
    assert means == pytest.approx([run["mean_error"] for run in runs], abs=1e-3)
    assert (runs[1]["forward_passes"], runs[1]["backward_passes"]) == pytest.approx((7 / 3, 1))
    page = (replayed / "report.html").read_text()
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert set(re.findall(r'alt="([\w ]+)', page)) == {
        "Error by domain",
        "Error along the stream",
        "Error by batch_size",
        "Accuracy against cost",
    }
    assert "&lt;b&gt;data" in page
    assert "Published" not in page


def test_two_models_merge_into_one_report(replayed, tmp_path):
    other = json.loads((replayed / "results.json").read_bytes())
    other["model"]["name"] = "other"
    (tmp_path / "results.json").write_text(json.dumps(other))
    done = python("evaluation.report", replayed, tmp_path, "--out", tmp_path / "merged")
    assert done.returncode == 0, done.stderr
    names = [
        row[0]
        for row in csv.reader((tmp_path / "merged/summary.csv").read_text().split("\n"))
        if row
    ]
    assert (len(names), names[6]) == (11, "frozen, other")


def test_a_sweep_merges_with_a_replay_that_lacks_its_setting(replayed):
    swept, plain = read_results(replayed), read_results(replayed)
    plain["runs"] = [plain["runs"][0], plain["runs"][1] | {"name": "tent", "changes": {}}]
    (chart,) = sweeps(comparisons([swept, plain])[0])
    assert [label.get_text() for label in chart.axes[0].get_xticklabels()] == ["3", "6"]


def test_published_figures_stand_only_beside_the_published_files(replayed):
    results = json.loads((replayed / "results.json").read_bytes()) | {"benchmark": "imagenet_c"}
    assert [t.name for t in tables(comparisons([results]))] == ["error", "summary", "class_recall"]
    table = list(tables(comparisons([results | {"published_layout": True}])))[-1]
    assert table.rows["m2a"] == {"published error, %": Estimate(37.4)}
    assert "had 5,000 images a corruption, not 12" in table.note


def test_a_bookmark_survives_a_new_setting_but_not_a_changed_one(server, tmp_path):
    description = {"model": server.http.get("/model").json()}
    settings = server.stream().ok("GET", "/settings")

    def bookmark(**changes):
        planned = Planned(FROZEN, "given", 4, settings | changes, 1, stages=[])
        return Bookmark(tmp_path, description, [planned])

    bookmark().finish(read_results(RELEASE)["runs"][0])
    assert bookmark(added_later=1).found
    assert not bookmark(sar_radius=1.0).found
    assert not bookmark(seed=9).found


def test_an_interval_is_paired():
    def entry(errors):
        return Entry(
            "", [{"mean_error": np.mean(errors), "frame_errors": {"": bytes(errors).hex()}}]
        )

    gap = entry([100, 0, 100, 0]).against(entry([100, 0, 0, 0]))
    assert (gap.value, gap.spread) == pytest.approx((25, 3.18 * 50 / 2))


def test_calibration_error_is_the_gap_in_each_bin():
    score = DomainScore(2)
    for confidence, predicted in [(0.9, 0), (0.9, 1), (0.55, 0), (0.55, 0)]:
        score.add(Answered(None, 0, np.array(0), np.array(predicted), confidence, "adapted"))
    scores = score.scores({"task": "classification", "labels": ["a", "b"]})
    assert scores["calibration_error"] == pytest.approx((40 + 45) / 2)


def test_names_stay_text_in_every_format():
    table = Table("t", "Title", {"=a_b|<i>": {"50% & \\x": Estimate(-1.0)}})
    assert list(csv.reader(StringIO(formats.as_csv(table))))[1] == ["'=a_b|<i>", "-1.0"]
    assert r"| =a\_b\|\<i\> | -1.0 |" in formats.as_markdown(table)
    assert r" & 50\% \& \textbackslash{}x \\" in formats.as_latex(table)
