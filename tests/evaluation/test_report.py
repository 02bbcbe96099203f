import csv
import json
import re
import shutil
from collections import defaultdict
from io import StringIO

import numpy as np
import pytest
from rich.console import Console

from evaluation.charts import chart_style
from evaluation.replay.bookmark import Bookmark
from evaluation.replay.plan import Planned
from evaluation.report import formats, report
from evaluation.report.comparisons import comparisons, severity_of
from evaluation.report.conclusion import conclude
from evaluation.report.entries import Entry, Estimate
from evaluation.report.plots import figures, sweeps
from evaluation.report.tables import Table, tables
from evaluation.results import is_unfinished, read_results
from evaluation.scoring.classes import ClassScorer
from evaluation.variants import FROZEN
from tests.support.processes import ROOT, forked
from tests.support.scenes import write_class_folders

RELEASE = ROOT / "tests/released/cb32e94"


@pytest.fixture(scope="module")
def replayed(server, tmp_path_factory):
    out = tmp_path_factory.mktemp("replay")
    data = write_class_folders(out / "<b>data", ["cod", "tench"])
    done = forked(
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
    assert "The corruptions had severity 5." in page


def test_two_models_merge_into_one_report(replayed, tmp_path):
    other = json.loads((replayed / "results.json").read_bytes())
    other["model"]["name"] = "other"
    (tmp_path / "results.json").write_text(json.dumps(other))
    done = forked("evaluation.report", replayed, tmp_path, "--out", tmp_path / "merged")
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
    scorer = ClassScorer(["a", "b"])
    for confidence, index in [(0.9, 0), (0.9, 1), (0.55, 0), (0.55, 0)]:
        scorer.add(scorer.read(0, {"index": index, "confidence": confidence}, b""))
    assert scorer.figures()["calibration_error"] == pytest.approx((40 + 45) / 2)


def test_names_stay_text_in_every_format():
    table = Table("t", "Title", {"=a_b|<i>": {"50% & \\x": Estimate(-1.0)}})
    assert list(csv.reader(StringIO(formats.as_csv(table))))[1] == ["'=a_b|<i>", "-1.0"]
    assert r"| =a\_b\|\<i\> | -1.0 |" in formats.as_markdown(table)
    assert r" & 50\% \& \textbackslash{}x \\" in formats.as_latex(table)


def scored(name, wrong, *, domains=("fog",), frames=200, **more):
    """A run that is wrong on so many of the first frames, or on those listed."""
    errors = np.zeros(frames, np.uint8)
    errors[slice(wrong) if isinstance(wrong, int) else wrong] = 100
    error = float(errors.mean())
    return {
        **{"name": name, "method": "source" if name == "frozen" else "m2a", "seed": 1},
        **{"order": "given", "changes": {}, "settings": {}, "mean_error": error},
        **{"seconds": 1, "forward_passes": 1, "backward_passes": 0, "trained_values": 0},
        "domains": [{"name": d, "error": error, "samples": frames} for d in domains],
        "stages": [{"name": d, "frames": frames} for d in domains],
        "frame_errors": dict.fromkeys(domains, errors.tobytes().hex()),
    } | more


def detected(name, ap, count_error):
    run = scored(name, 0, mean_ap=ap, mean_count_error=count_error)
    del run["mean_error"]
    run["domains"][0] |= {"ap": ap, "ap_without_block": [ap * 0.98, ap * 1.02] * 5}
    return run


def replay_of(*runs, model="vit", **more):
    return {
        **{"benchmark": "folder", "protocol": "continual", "severity": 5, "batch_size": 4},
        **{"data": "frames", "published_layout": False, "id_list": False, "runs": list(runs)},
        "model": {"name": model, "task": "", "input_size": [8, 8], "device": "cpu"}
        | {"precision": "fp32", "fingerprint": model},
    } | more


def concluded(*results):
    return conclude(comparisons(results))


@pytest.mark.parametrize(
    ("wrong", "claim", "ending"),
    [
        ({}, "Only the frozen model ran", "error is 50.0 %"),
        ({"a": 20}, '"a" wins', "40.0 ± 23.5 points is beyond chance"),
        ({"a": 90, "b": 20}, '"b" wins', "beyond chance"),
        ({"a": 100}, "No method clearly beats the frozen model", 'both "a" and the frozen model'),
        ({"a": 90}, "No method clearly beats the frozen model", "within chance"),
        ({"a": 110, "b": 200}, "No method clearly beats the frozen model", "within chance"),
        ({"a": 200, "b": 180}, "The frozen model wins", "40.0 ± 23.5 points is beyond chance"),
        ({"a": 30, "b": 20}, '"b" beats the frozen model, with no clear lead over "a"', "chance"),
        (
            # The lowest error is from luck in a few blocks, and the steady gain isn't.
            {"lucky": 70, "steady": [n for n in range(100) if n % 10]},
            '"steady" beats the frozen model, with no clear lead over "lucky"',
            "beyond chance",
        ),
    ],
)
def test_the_conclusion_claims_no_more_than_the_intervals_show(wrong, claim, ending):
    runs = [scored(name, frames) for name, frames in ({"frozen": 100} | wrong).items()]
    conclusion = concluded(replay_of(*runs))
    assert conclusion.sentence.startswith(f"{claim}: ")
    assert conclusion.sentence.endswith(f"{ending}.")
    assert ("95 % interval" in conclusion.chance) == bool(wrong)


@pytest.mark.parametrize("frames", [1, 5])
def test_a_few_frames_name_no_winner(frames):
    runs = scored("frozen", frames, frames=frames), scored("a", 0, frames=frames)
    assert concluded(replay_of(*runs)).sentence.startswith("There are too few frames")


def test_a_part_gets_no_credit_for_the_gain_before_it_and_trains_only_if_it_steps():
    results = replay_of(
        scored("frozen", 100),
        scored("with equaliser", 21, adds_to="frozen", trained_values=9),
        scored("with smoothing", 20, adds_to="with equaliser", trained_values=9),
        scored("with learning", 20, adds_to="with smoothing", trained_values=9, backward_passes=1),
    )
    conclusion = concluded(results)
    assert conclusion.sentence.startswith('"with equaliser" beats the frozen model, with no clear')
    assert conclusion.details[-1].endswith('the gain is beyond chance for "with equaliser".')
    summary = next(table for table in tables(comparisons([results])) if table.name == "summary")
    assert [row["trained values"].value for row in summary.rows.values()] == [0, 0, 0, 9]


@pytest.mark.parametrize(
    ("wrong", "effect"), [(20, "lowers"), (95, "doesn't clearly lower"), (180, "raises")]
)
def test_labels_are_credited_with_what_they_add_to_their_variant(wrong, effect):
    results = replay_of(
        scored("frozen", 190),
        scored("a", 100),
        scored("a + 30 labels", wrong, labels=30, untaught="a"),
        scored("a + 3 labels", 0, labels=3, untaught="a"),
        scored("frozen + 30 labels", 185, labels=30, untaught="frozen", method="source"),
        teach=[3, 30],
    )
    conclusion = concluded(results)
    assert conclusion.sentence.startswith(f'Teaching with 30 labels {effect} the error of "a": ')
    assert 'and 50.0 % for "a", and the gap' in conclusion.sentence
    assert conclusion.details[0].startswith('Without labels, "a" wins: error is 50.0 % for "a"')
    table = next(table for table in tables(comparisons([results])) if table.name == "labels")
    bought = [row["the labels buy"].value for row in table.rows.values()]
    assert bought == [0, 2.5, 0, 50, (100 - wrong) / 2]
    whole = replay_of(scored("frozen", 190))
    assert [each.label for each in comparisons([results, whole])] == ["second half", "whole stream"]


def test_error_is_plotted_against_labels_with_the_frozen_model_as_a_line():
    taught = (scored(f"a + {n}", 60 - n, labels=n, untaught="a") for n in (30, 10))
    chart = next(figures(comparisons([replay_of(scored("frozen", 100), scored("a", 80), *taught)])))
    frozen, curve = chart.axes[0].lines
    assert set(frozen.get_ydata()) == {50}
    assert curve.get_xydata().tolist() == [[0, 40], [10, 25], [30, 15]]


def test_one_lucky_seed_makes_no_winner():
    runs = scored("frozen", 100), scored("a", 0), scored("a", 101, seed=2)
    sentence = concluded(replay_of(*runs)).sentence
    assert re.fullmatch("No method clearly beats .* doesn't hold with every seed.", sentence)


def test_meeting_the_same_images_again_is_no_new_evidence():
    def ten_times(name, wrong):
        return scored(name, [n for n in range(200) if n % 20 < wrong])

    runs = ten_times("frozen", 10), ten_times("a", 8)
    assert concluded(replay_of(*runs, protocol="shuffled")).sentence.endswith("within chance.")


def test_a_detector_wins_by_the_higher_ap_and_its_counts_may_disagree():
    conclusion = concluded(replay_of(detected("frozen", 20, 1.0), detected("a", 30, 2.0)))
    assert conclusion.sentence.startswith('"a" wins: AP is 30.0 % for "a" and 20.0 % for the')
    assert conclusion.details == [
        "The lowest count error is 1.0 boxes a frame, for the frozen model."
    ]
    worse = concluded(replay_of(detected("frozen", 30, 1.0), detected("a", 20, 2.0)))
    assert worse.sentence.startswith("The frozen model wins")


def test_a_segmenter_wins_by_its_pixels_and_its_iou_may_disagree():
    frozen = scored("frozen", 100, mean_iou=44.7)
    conclusion = concluded(replay_of(frozen, scored("a", 20, mean_iou=40)))
    assert conclusion.sentence.startswith('"a" wins: the share of wrong pixels is 10.0 %')
    assert conclusion.details == ["The highest mean IoU is 44.7 %, for the frozen model."]
    lost_in_rounding = scored("a", 100, mean_iou=45, mean_error=49.7)
    assert concluded(replay_of(frozen, lost_in_rounding)).sentence.endswith("within chance.")


def test_several_set_ups_have_a_winner_only_if_they_agree():
    vit = replay_of(scored("frozen", 100), scored("a", 20))
    swin = replay_of(scored("frozen", 100), scored("a", 0), model="swin")
    agreed = concluded(vit, swin)
    assert agreed.sentence == 'In each of the 2 set-ups, "a" wins.'
    assert '0.0 % for "a" (swin) and 10.0 % for "a" (vit)' in agreed.details[-1]
    vit["runs"] += [scored("frozen", 100, order="sorted"), scored("a", 200, order="sorted")]
    split = concluded(vit)
    assert split.sentence.endswith(': "a" wins (given order); the frozen model wins (sorted).')
    assert [detail.split(":")[0] for detail in split.details] == ["given order", "sorted"]


def test_every_form_opens_with_the_conclusion_as_text(tmp_path):
    terminal = Console(file=StringIO(), markup=False, soft_wrap=True)
    runs = scored("frozen", 100, domains=["none"]), scored("<i>[b]", 20, domains=["none"])
    report([replay_of(*runs)], tmp_path, terminal, ["out"])
    page, markdown, latex = (
        (tmp_path / name).read_text() for name in ("report.html", "tables.md", "tables.tex")
    )
    assert terminal.file.getvalue().lstrip().startswith('So far, "<i>[b]" wins: ')
    assert re.search(r"</h1>\s*<p[^>]*>So far, &#34;&lt;i&gt;\[b\]&#34; wins: ", page)
    assert markdown.startswith(r'**So far, "\<i\>\[b\]" wins: ')
    assert latex.startswith('% So far, "<i>[b]" wins: ')
    for text in (terminal.file.getvalue(), page, markdown, latex):
        assert "The replay in out is unfinished" in text
        assert "Chance is the luck of which frames" in text
        assert "severity" not in re.sub('src="[^"]*"', "", text)


def test_only_its_own_bookmark_marks_results_as_unfinished(tmp_path):
    whole = read_results(RELEASE)
    cut = whole | {"runs": json.loads((RELEASE / "unfinished.json").read_bytes())["runs"]}
    assert not is_unfinished(tmp_path, cut)
    bookmark = shutil.copy(RELEASE / "unfinished.json", tmp_path / "unfinished.json")
    assert is_unfinished(tmp_path, cut)
    assert is_unfinished(tmp_path / "results.json", cut)
    assert not is_unfinished(tmp_path, whole)
    bookmark.write_text("{")
    assert not is_unfinished(tmp_path, cut)


def test_only_corruptions_have_a_severity():
    def on(*domains, **more):
        return replay_of(scored("frozen", 0, domains=domains), **more)

    assert severity_of(read_results(RELEASE)) == severity_of(on("day2night")) == ""
    assert severity_of(on("fog, severity 1", protocol="severities")) == "severities 1, 3 and 5"
    merged = comparisons([on("none"), on("none", severity=3), on("fog")])
    assert [comparison.label for comparison in merged] == ["no corruption", "severity 5"]
    three = comparisons([on("none"), on("fog", batch_size=9), on("fog", model="swin")])
    assert [comparison.label for comparison in three][1:] == ["vit, severity 5", "swin, severity 5"]
    (thrice,) = comparisons([on("none, severity 1", "none, severity 3", protocol="severities")])
    assert thrice.domains == ["none, pass 1", "none, pass 2"]


def test_twenty_methods_each_keep_a_colour_and_marker_of_their_own():
    domains = ["fog", "snow", "frost"]
    frozen = scored("frozen", 100, domains=domains)
    runs = [scored(f"m2a views={n}", n, domains=domains, changes={"views": n}) for n in range(20)]
    merged = replay_of(frozen, *runs), replay_of(frozen, *runs[:16:-1], model="swin")
    looks = defaultdict(set)
    with chart_style():
        for chart in figures(comparisons(merged)):
            for line in chart.axes[0].lines:
                name = line.get_label().split(":")[0]
                if name.startswith("_"):  # a sweep's point
                    name = f"m2a views={line.get_xdata()[0]}"
                looks[name].add((line.get_color(), line.get_marker()))
    del looks["m2a, by views"]  # the line through those points
    assert {len(each) for each in looks.values()} == {1}
    colours, markers = zip(*set.union(*looks.values()), strict=True)
    assert len(set(colours)) == len(set(markers)) == 21
