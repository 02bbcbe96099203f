"""Replaying a detector. The commands run in this process, which has imported torch already."""

import csv
import json
import re
from functools import partial
from random import Random

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from evaluation import corruptions
from evaluation.client import Batch
from evaluation.footage import Frame, Stage
from evaluation.protocols import PROTOCOLS
from evaluation.replay import bookmark
from evaluation.replay.scorecard import Scorecard
from evaluation.report.comparisons import comparisons
from evaluation.report.entries import Entry
from evaluation.report.tables import tables
from evaluation.results import read_results
from evaluation.scoring.base import Answer
from evaluation.scoring.boxes import TITLE_BAND, BoxScorer
from evaluation.variants import variants
from m2a.data.box_scores import BoxTally
from m2a.data.boxes import Box, Boxes
from m2a.data.samples import Sample
from m2a.errors import DataError
from tests.support import commands
from tests.support.boxes import SIZE, coco, write_coco, write_frames
from tests.support.damage import damaged_trees
from tests.support.models import LABELS
from tests.support.processes import ROOT
from tests.support.scenes import write_class_folders

FRAMES = 8
RELEASE = ROOT / "tests/released/cb32e94"


def fade(image, corruption, severity, seed):
    return ImageEnhance.Contrast(image).enhance(0.1 if corruption == "contrast" else 1)


def command(name, *arguments, page=False):
    """Without the real corruptions, which take seconds to import."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corruptions, "corrupt", fade)
        patch.setattr(corruptions, "CACHE_VERSION", "faded")
        commands.command(name, *arguments, page=page)


def table(path):
    return {row["name"]: row for row in csv.DictReader(path.read_text().splitlines())}


@pytest.fixture(scope="module")
def tank(detector, tmp_path_factory):
    """Frames whose truth is near some frozen answers, since a random model finds no other."""
    folder, stream = tmp_path_factory.mktemp("tank"), detector.stream()
    write_frames(folder, range(FRAMES))
    files = [("files", (folder / f"{n}.png").read_bytes()) for n in range(FRAMES)]
    query = {"stream": stream.name, "threshold": 0, "adapt": False}
    found = [
        np.array(
            [[*np.divide(b["box"], SIZE * 2), b["index"], b["confidence"]] for b in p["boxes"]]
        )
        for p in detector.http.post("/predict", params=query, files=files).json()["predictions"]
    ]
    true = [rows[: n % 3] * (1, 1, 0.97, 0.97, 1, 0) for n, rows in enumerate(found)]
    # In another order than the model's, so that only the names can match them.
    frames = {n: [(-int(r[4]) % len(LABELS), r[:4]) for r in rows] for n, rows in enumerate(true)}
    classes = [LABELS[-index] for index in range(len(LABELS))]
    (folder / "boxes.json").write_text(json.dumps(coco(frames, classes=classes)))
    return folder, true, found


@pytest.fixture(scope="module")
def replayed(detector, tank, tmp_path_factory):
    out, (folder, _, found) = tmp_path_factory.mktemp("replay"), tank
    threshold = np.quantile(np.concatenate(found)[:, 5], 0.8)
    command(
        *("replay", "folder", "--url", detector.url, "--data", folder, "--out", out),
        *("--corruptions", "none,contrast,pixelate", "--method", "default", "--batch-size", 4),
        *("--set", f"threshold={threshold}"),
        page=True,
    )
    return out, threshold


def test_a_replay_scores_every_candidate_and_counts_from_the_threshold(replayed, tank):
    (out, threshold), (_, true, found), tally = replayed, tank, BoxTally(len(LABELS))
    for frame in zip(true, found, strict=True):
        tally.add(*frame, threshold)
    assert 0 < tally.ap < tally.ap50
    for name, expected in (
        ("ap", tally.ap),
        ("ap50", tally.ap50),
        ("count_error", tally.count_error),
    ):
        frozen = table(out / f"{name}.csv")["frozen"]
        assert float(frozen["none"]) == pytest.approx(expected, abs=0.001)
    # Generated frames are enlarged, and their boxes with them.
    assert float(table(out / "ap50.csv")["frozen"]["pixelate"]) > tally.ap50 / 4


def test_the_report_speaks_of_ap(replayed):
    out, _ = replayed
    results, gains = read_results(out), list(table(out / "gains.csv").values())
    aps = [run["mean_ap"] for run in results["runs"]]
    assert (results["version"], len(set(aps)) > 1) == (2, True)
    bought = [float(row["this part buys"]) for row in gains]
    assert bought == pytest.approx([0, *np.diff(aps)], abs=0.001)
    against = table(out / "ap_against_frozen.csv")[gains[-1]["name"]]
    assert float(against["mean"]) == pytest.approx(aps[-1] - aps[0], abs=0.001)
    assert float(against["contrast ±"]) > 0
    page = (out / "report.html").read_text()
    charts = {"AP by domain", "Count error along the stream", "AP against cost"}
    assert set(re.findall(r'alt="([\w ]+)', page)) == charts
    assert not re.search("error, %|points of error", page)


def test_an_overlay_draws_the_true_box_in_its_place(replayed, tank):
    sheet = np.asarray(Image.open(replayed[0] / "overlays/none-7-frozen.png"))
    frame, truth, _ = np.split(sheet[TITLE_BAND:], 3, axis=1)
    rows, columns = np.nonzero((frame != truth).any(2))
    ((left, _, right, bottom, *_),) = tank[1][7] * (640, 480, 640, 480, 1, 1)
    lowest = columns[rows == rows.max()]
    assert (lowest.min(), lowest.max(), rows.max()) == pytest.approx((left, right, bottom), abs=1)


def test_a_detector_and_a_classifier_merge_into_separate_tables(replayed, tmp_path):
    command("report", replayed[0], RELEASE, "--out", tmp_path)
    for merged, alone in (("summary.csv", RELEASE), ("summary-ap.csv", replayed[0])):
        rows = (table(path).values() for path in (tmp_path / merged, alone / "summary.csv"))
        ours, theirs = ([row | {"name": ""} for row in each] for each in rows)
        assert ours == theirs


def test_results_with_any_value_wrong_give_tables_or_one_line(replayed, tmp_path):
    lines = []
    results = read_results(replayed[0])
    for run in results["runs"]:
        run["settings"] = {}
    for damaged in damaged_trees(results | {"model": read_results(RELEASE)["model"]}):
        (tmp_path / "results.json").write_text(json.dumps(damaged))
        try:
            assert len(list(tables(comparisons([read_results(tmp_path)])))) >= 5
        except DataError as error:
            lines.append(str(error))
    assert [line for line in lines if "\n" in line or "results.json" not in line] == []
    assert any("mean_ap: Field required" in line for line in lines)


def test_an_interrupted_replay_goes_on_to_the_same_result(detector, tank, tmp_path, monkeypatch):
    replay = partial(command, "replay", "folder", "--url", detector.url, "--data", tank[0])
    options = ["--corruptions", "none,contrast", "--samples", 4, "--batch-size", 2, "--out"]
    replay(*options, tmp_path / "whole")
    monkeypatch.setattr(bookmark, "LEAST_SECONDS_APART", 0)
    monkeypatch.setattr(bookmark, "WORK_PER_MARK", 0)
    mark = bookmark.Bookmark.mark_if_due

    def stop_in_the_last_domain(self, stream, scorecard):
        mark(self, stream, scorecard)
        if self.runs and scorecard.batches == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(bookmark.Bookmark, "mark_if_due", stop_in_the_last_domain)
    with pytest.raises(KeyboardInterrupt):
        replay(*options, tmp_path / "cut")
    replay(*options, tmp_path / "cut")  # starting over, it would be stopped again
    whole, cut = (read_results(tmp_path / name)["runs"] for name in ("whole", "cut"))
    assert [run | {"seconds": 0} for run in cut] == [run | {"seconds": 0} for run in whole]


def test_data_of_the_wrong_kind_gets_one_line(detector, server, tiny, tmp_path):
    boxes = write_coco(tmp_path / "boxes/boxes.json", tmp_path / "boxes")
    classes = write_class_folders(tmp_path / "classes", ["perch", "pike"], each=1)
    for arguments, data, problem in [
        (["replay", "folder", "--url", server.url], boxes, "this data has boxes"),
        (["replay", "folder", "--url", detector.url], classes, "a detector is scored on boxes"),
        (["gauntlet", "--url", server.url], boxes, "this data has boxes"),
        (["gauntlet", "--url", detector.url], boxes, "give its data as --real"),
        (["inspect", "--model", tiny["detector"]], boxes, "inspect doesn't draw boxes"),
    ]:
        with pytest.raises(DataError, match=problem):
            command(*arguments, "--data", data, "--out", tmp_path / "out")


def test_a_class_that_the_data_lacks_is_not_counted(detector, tank, tmp_path):
    *_, found = tank
    index = int(found[0][0, 4])
    others = [label for label in LABELS if label != LABELS[index]]
    write_frames(tmp_path, [0])
    (tmp_path / "instances.json").write_text(json.dumps(coco({0: []}, classes=others)))
    options = ["--method", "source", "--set", "threshold=0", "--out", tmp_path]
    command("replay", "folder", "--url", detector.url, "--data", tmp_path, *options)
    (run,) = read_results(tmp_path)["runs"]
    assert run["mean_count_error"] == (found[0][:, 4] != index).sum()


def test_a_replay_takes_the_settings_that_say_what_is_reported(detector, tank, tmp_path):
    folder, true, found = tank
    index = int(true[1][0, 4])
    true, found = ([rows[rows[:, 4] == index] for rows in each] for each in (true, found))
    threshold, tally = float(np.median(np.concatenate(found)[:, 5])) + 1e-6, BoxTally(len(LABELS))
    for frame in zip(true, found, strict=True):
        tally.add(*frame, threshold)
    settings = {
        "classes": json.dumps([LABELS[index]]),
        "class-thresholds": json.dumps({LABELS[index]: threshold}),
        "ignore": "[],[[[0, 0], [1, 0], [1, 1], [0, 1]]]",
        "threshold": 1,
        "budget": 0,
    }
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    command("replay", "folder", "--url", detector.url, "--data", folder, "--out", tmp_path, *flags)
    frozen, whole, ignoring = read_results(tmp_path)["runs"]
    for run in (frozen, whole):  # AP is of all of the class's boxes, and the count of the surer
        scores = run["mean_ap"], run["mean_count_error"]
        assert scores == pytest.approx((tally.ap, tally.count_error), abs=0.001)
    assert ignoring["mean_ap"] < whole["mean_ap"]


def test_classes_match_by_name():
    def match_boxes(frames, labels):
        return BoxScorer(labels).truths([Sample(None, frame) for frame in frames])

    frame = Boxes((Box("Traffic_Light", (0, 0, 1, 1)),), ("car", "Traffic_Light", "tram"))
    (truth,) = match_boxes([frame], ["N/A", "person", "car", "N/A", "traffic light"])
    assert (truth.rows, truth.labelled) == (((0, 0, 1, 1, 4, 0),), (2, 4))
    (unnamed,) = match_boxes([Boxes((Box("1", (0, 0, 1, 1)),), ("0", "1"))], ["0", "1", "2"])
    assert unnamed.labelled == (0, 1, 2)


def test_a_model_that_cant_learn_has_no_learning_rungs():
    model = {"task": "classification", "batch_norm": True, "learns": False}
    assert [v.name for v in variants(["default"], {}, model)] == [
        "with equaliser",
        "with smoothing",
    ]


def scored(protocol, hits):
    """A run of one box in each frame, which is found where `hits` says so."""
    frames = [Frame(None, place) for place in range(len(hits))]
    stages = PROTOCOLS[protocol](lambda *_: [Stage(name, frames) for name in "ab"], Random(0))
    scorecard = Scorecard(stages, BoxScorer(["cod"], {"threshold": 0.5}))
    for stage in stages:
        for place, frame in enumerate(stage.frames):
            found = np.array([[0, 0, 1, 1, 0, 0.9]])[: hits[frame.truth]]
            true = np.array([[0, 0, 1, 1, 0, 0]])
            scorecard.add(Batch(stage, place, [Answer(true, found, 1 - len(found))], "", 1, (0, 0)))
    return Entry(protocol, [scorecard.scores()])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_interval_is_paired_and_no_narrower_for_seeing_the_same_images_again(protocol):
    # Without false boxes AP is the recall, whose jackknife is the plain interval of a mean.
    better, worse = [1, 1, 1, 0], [1, 0, 0, 0]
    gap = scored(protocol, better).against(scored(protocol, worse))
    plain = 100 * 3.18 * np.std(np.subtract(better, worse), ddof=1) / 2
    assert (gap.value, gap.spread) == pytest.approx((50, plain), rel=0.02)
