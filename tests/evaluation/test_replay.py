import csv
import json
from io import BytesIO
from random import Random
from unittest.mock import ANY

import numpy as np
import pytest
from PIL import Image

from evaluation.benchmarks import BENCHMARKS
from evaluation.benchmarks.folder import Selection
from evaluation.corruptions import CORRUPTIONS, corrupt
from evaluation.footage import Frame, Stage
from evaluation.protocols import PROTOCOLS
from evaluation.replay.bookmark import Bookmark
from evaluation.replay.teaching import Lesson, in_halves, label_counts
from evaluation.scoring.classes import ClassScorer
from evaluation.scoring.masks import MaskScorer
from m2a import Stream, load_model
from m2a.adapt import METHODS
from m2a.data.masks import CARLA_CLASSES
from m2a.errors import DataError
from tests.support.commands import command
from tests.support.processes import forked, free_port, python
from tests.support.scenes import murky_scenes, scene, write_class_folders, write_masked_frames


def replay(server, out, *arguments):
    done = forked("evaluation.replay", *arguments, "--url", server.url, "--out", out)
    assert done.returncode == 0, done.stderr
    assert not [name for name in server.names() if name.startswith("replay")]
    return json.loads((out / "results.json").read_bytes()), done.stdout


def test_all_is_every_method_that_the_model_takes_with_its_cost_and_state(server, tmp_path):
    data = write_class_folders(tmp_path / "data", ["cod", "tench"], each=2)
    methods = ["--method", "all,spa+learning-rate=1e-4+guard"]
    results, output = replay(server, tmp_path, "folder", "--data", data, *methods)
    runs = {run["name"]: run for run in results["runs"]}
    assert {run["method"] for run in runs.values()} == METHODS.keys() - {"tca"}
    assert "Left out: method tca needs a CLIP" in output
    assert runs["spa learning_rate=0.0001 guard=true"]["settings"]["learning_rate"] == 1e-4
    with (tmp_path / "summary.csv").open() as file:
        rows = {next(iter(row.values())): row for row in csv.DictReader(file)}
    # CoTTA holds its weights, their momentum and a teacher, in four bytes each.
    held = 12 * runs["cotta"]["trained_values"] / 2**20
    grown = float(rows["cotta"]["state, MB"]) - float(rows["frozen"]["state, MB"])
    assert grown == pytest.approx(held, abs=0.02)
    assert float(rows["dpcore"]["backward passes"]) == 50


def test_a_replay_scores_what_the_published_method_answers(server, vit, tmp_path):
    paths, truths = [tmp_path / f"{n}.png" for n in range(60)], np.arange(60) % 3
    for number, path in enumerate(paths):
        scene(number).save(path)
    rows = "".join(
        f"{path.name},{['cod', 'Sea_Bass', 'tench'][t]}\n"
        for path, t in zip(paths, truths, strict=True)
    )
    (tmp_path / "frames.csv").write_text("path,label\n" + rows)
    options = [
        "--batch-size",
        3,
        "--seeds",
        "1,2",
        "--family",
        "patch,pixel",
        "--set",
        "learning_rate=0.05",
    ]
    results, table = replay(server, tmp_path, "folder", "--data", tmp_path / "frames.csv", *options)

    assert [run["method"] for run in results["runs"]] == ["source"] + ["m2a"] * 4
    for run in results["runs"]:
        settings = {key: run[key] for key in ("method", "family", "seed")}
        stream = Stream(vit, guard=False, min_batch=1, learning_rate=0.05, **settings)
        answers = [
            a.index for start in range(0, 60, 3) for a in stream.predict(paths[start : start + 3])
        ]
        error = pytest.approx(100 * np.mean(answers != truths))
        right = (answers == truths).reshape(-1, 3)
        recall = pytest.approx(dict(zip(vit.labels, 100 * right.mean(0), strict=False)))
        domain = {"name": "none", "error": error, "samples": 60, "class_recall": recall}
        assert (run["mean_error"], run["domains"]) == (error, [domain | {"calibration_error": ANY}])
    assert len({run["mean_error"] for run in results["runs"]}) > 1
    assert "±" in table


def test_the_default_stream_is_reported_part_by_part_with_recall_by_class(server, vit, tmp_path):
    paths, truths = [tmp_path / f"{n}.png" for n in range(48)], np.arange(48) % 2
    for frame, path in zip(murky_scenes(48), paths, strict=True):
        frame.save(path)
    rows = (f"{p.name},{vit.labels[t]}\n" for p, t in zip(paths, truths, strict=True))
    (data := tmp_path / "frames.csv").write_text("path,label\n" + "".join(rows))
    replay(
        server, tmp_path, "folder", "--data", data, "--method", "default", "--set", "budget=0.25,1"
    )
    gains, recalls = (
        {row["name"]: row for row in csv.DictReader((tmp_path / name).read_text().splitlines())}
        for name in ("gains.csv", "class_recall.csv")
    )
    parts = {
        "frozen": ({"method": "source"}, "frozen"),
        "with equaliser": ({"budget": 0, "temporal_smoothing": "off"}, "frozen"),
        "with smoothing": ({"budget": 0}, "with equaliser"),
        "with learning budget=0.25": ({"budget": 0.25}, "with smoothing"),
        "with learning budget=1": ({}, "with smoothing"),
    }
    assert list(gains) == list(parts)
    errors = {}
    for name, (settings, before) in parts.items():
        stream = Stream(vit, seed=1, **settings)
        answers = [
            a.index for start in (0, 16, 32) for a in stream.predict(paths[start : start + 16])
        ]
        right = answers == truths
        errors[name] = 100 * (1 - right.mean())
        found = gains[name]["error, %"], gains[name]["this part buys"], recalls[name]["cod"]
        expected = errors[name], errors[before] - errors[name], 100 * right[::2].mean()
        assert tuple(map(float, found)) == pytest.approx(expected, abs=0.01)
    assert errors["frozen"] != errors["with equaliser"]


@pytest.mark.parametrize("name", PROTOCOLS)
def test_no_protocol_scores_an_image_that_could_have_been_labelled(name):
    frames = [Frame(path, 0) for path in (0, 1, 2, 3, 4, 5, 0, 6)]
    domains = [Stage(domain, frames) for domain in ("fog", "snow", "frost")]

    def stages(labels):
        return in_halves(lambda d: PROTOCOLS[name](d, Random(1)), lambda *_: domains, labels, 9)

    def played(labels):
        return [(s.name, s.frames, s.reset, s.adapt, s.scored) for s in stages(labels)]

    assert played(0) == played(4)
    shown, labels = [], 0
    for stage in stages(4):
        if stage.reset:
            shown, labels = [], 0
        if isinstance(stage, Lesson):
            shown, labels = [*shown, *stage.frames], labels + stage.labels
            assert not stage.scored
            assert stage.shown == (shown if stage.labels else ())
        else:
            assert labels == 4
            assert {frame.path for frame in stage.frames} <= {4, 5, 6}
    with pytest.raises(DataError, match="ask for fewer"):
        stages(10)


def test_an_operator_teaches_through_the_review_and_a_replay_resumes(server, tmp_path, monkeypatch):
    """The tiny model knows nothing of red and blue, so only true labels can lower its error."""
    for number in range(24):
        tint = Image.new("RGB", (32, 32), "red" if number % 3 else "blue")
        Image.blend(scene(number), tint, 0.8).save(tmp_path / f"{number}.png")
    rows = (f"{number}.png,{'cod' if number % 3 else 'tench'}\n" for number in range(24))
    (data := tmp_path / "frames.csv").write_text("path,label\n" + "".join(rows))
    arguments = ["replay", "folder", "--url", server.url, "--data", data, "--out", tmp_path]
    arguments += ["--method", "source", "--teach", "12,12", "--batch-size", 4]
    arguments += ["--protocol", "separate", "--corruptions", "none,pixelate", "--severity", 1]

    def interrupt(bookmark, stream, scorecard):
        if bookmark.runs and scorecard.batches > 1:
            mark(bookmark, stream, scorecard)
            raise KeyboardInterrupt

    mark = Bookmark.mark_if_due
    with monkeypatch.context() as patch:
        patch.setattr("evaluation.replay.bookmark.LEAST_SECONDS_APART", 0)
        patch.setattr(Bookmark, "mark_if_due", interrupt)
        with pytest.raises(KeyboardInterrupt):
            command(*arguments)
    before = server.metric("m2a_answered_frames_total")
    command(*arguments)
    assert server.metric("m2a_answered_frames_total") - before == 48 - 16
    frozen, taught = json.loads((tmp_path / "results.json").read_bytes())["runs"]
    assert [domain["samples"] for domain in frozen["domains"] + taught["domains"]] == [12] * 4
    assert (taught["name"], taught["mean_error"]) == ("frozen + 12 labels", 0)
    assert frozen["mean_error"] > 30
    assert "frozen + 12 labels,12,0.0," in (tmp_path / "labels.csv").read_text()
    assert (label_counts([40]), label_counts([30, 10])) == ([3, 10, 30, 40], [10, 30])


def test_only_a_classifier_is_taught(segmenter, tmp_path):
    with pytest.raises(DataError, match=r"--teach is for a classifier.* segmentation"):
        command("replay", "folder", "--url", segmenter.url, "--data", tmp_path, "--teach", 3)


def test_mrsffia_is_generated_at_three_severities(server, tmp_path):
    data = write_class_folders(tmp_path / "data", ["cod", "tench"])
    results, table = replay(
        server, tmp_path, "mrsffia_c", "--data", data, "--corruptions", "fog", "--samples", 5
    )
    domains = [(domain["name"], domain["samples"]) for domain in results["runs"][1]["domains"]]
    assert domains == [(f"fog, severity {severity}", 5) for severity in (1, 3, 5)]
    assert "generated from 5 images" in table


def test_a_segmenter_gets_mean_iou_and_overlays(segmenter, tiny, tmp_path):
    data = write_masked_frames(tmp_path / "data")
    results, _ = replay(segmenter, tmp_path, "folder", "--data", data, "--batch-size", 4)
    frozen = Stream(load_model(tiny["segmenter"], precision="fp32"), method="source")
    answers = np.stack([a.mask for a in frozen.predict(sorted((data / "images").iterdir()))])[:, 1:]
    truths = np.stack([Image.open(path) for path in sorted((data / "masks").iterdir())])[:, 1:]
    ious = [
        100 * ((answers == c) & (truths == c)).sum() / ((answers == c) | (truths == c)).sum()
        for c in (0, 1)
    ]
    assert results["runs"][0]["mean_iou"] == pytest.approx(np.mean(ious), abs=0.05)
    assert len(list((tmp_path / "overlays").iterdir())) == 6


def test_mistakes_get_one_line(server, tmp_path):
    data = write_class_folders(tmp_path / "data", ["cod", "pike"])
    cases = {
        "m2a serve": ["folder", "--data", data, "--url", f"127.0.0.1:{free_port()}"],
        "'pike'": ["folder", "--data", data, "--url", server.url],
        "views must be": ["folder", "--data", data, "--url", server.url, "--set", "views=0"],
        "22.6 GB": ["imagenet_c", "--corruptions", "shot_noise", "--url", server.url],
    }
    for advice, arguments in cases.items():
        done = python("evaluation.replay", *arguments, cwd=tmp_path, input="")
        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
        assert advice in done.stderr


def test_imagenet_c_sends_the_published_bytes_in_the_id_lists_order(tmp_path):
    ids = ["n15075141/b.JPEG", "n01443537/a.JPEG"]
    for number, id in enumerate(ids):
        (tmp_path / "fog/3" / id).parent.mkdir(parents=True)
        scene(number).save(tmp_path / "fog/3" / id, "JPEG")
    (tmp_path / "ids.txt").write_text("\r\n".join(ids))
    reading = BENCHMARKS["imagenet_c"].read(
        Selection(tmp_path, ["fog"], 3, ClassScorer(["?"] * 1000), ids=tmp_path / "ids.txt")
    )
    assert reading.published
    assert [(frame.truth, frame.read()) for frame in reading.domains[0].frames] == [
        (truth, (tmp_path / "fog/3" / id).read_bytes())
        for truth, id in zip([999, 1], ids, strict=True)
    ]


def test_cifar_c_sends_the_severitys_rows_without_loss(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
    np.save(tmp_path / "snow.npy", images)
    np.save(tmp_path / "labels.npy", np.tile([7, 0, 9, 1], 5))
    selection = Selection(tmp_path, ["snow"], 2, ClassScorer(list("abcdefghij")), samples=3)
    (domain,) = BENCHMARKS["cifar10_c"].read(selection).domains
    assert [frame.truth for frame in domain.frames] == [7, 0, 9]
    assert np.array_equal(
        [Image.open(BytesIO(frame.read())) for frame in domain.frames], images[4:7]
    )
    with pytest.raises(DataError, match="CIFAR-100"):
        BENCHMARKS["cifar100_c"].read(selection)


def test_carla_masks_are_read_from_the_red_channel_in_training_order(tmp_path):
    for part, image in (
        ("camera", scene(0)),
        ("segmentation", Image.fromarray(np.uint8([[[7, 0, 0], [6, 0, 0], [3, 0, 0]]]))),
    ):
        (tmp_path / "town" / part).mkdir(parents=True)
        image.save(tmp_path / "town" / part / "1.png")
    selection = Selection(tmp_path, ["day2night"], 5, MaskScorer(list(CARLA_CLASSES)))
    with pytest.raises(DataError, match=r"day_night_1200.txt; copy.*carla_lists.*mariodoebler"):
        BENCHMARKS["carla_tta"].read(selection)
    (tmp_path / "day_night_1200.txt").write_text("town/camera/1.png\n")
    (domain,) = BENCHMARKS["carla_tta"].read(selection).domains
    assert domain.frames[0].truth.read().tolist() == [[0, 13, 255]]


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_each_corruption_is_seeded_and_follows_the_severity(name):
    clean = scene(0, (64, 64))
    mild, severe, again = (
        np.asarray(corrupt(clean, name, severity, seed=1), float) for severity in (1, 5, 5)
    )
    assert np.array_equal(severe, again)
    assert len({np.asarray(image, float).tobytes() for image in (clean, mild, severe)}) == 3


def test_protocols_order_and_reset_as_the_paper_does():
    domains = [Stage(name, range(50)) for name in CORRUPTIONS]
    stages = {name: protocol(lambda *_: domains, Random(1)) for name, protocol in PROTOCOLS.items()}
    assert {
        name: (len(found), sum(stage.reset for stage in found)) for name, found in stages.items()
    } == {
        "continual": (15, 0),
        "separate": (15, 15),
        "lifelong": (150, 0),
        "generalisation": (15, 0),
        "dynamic": (45, 0),
        "shuffled": (150, 10),
        "severities": (45, 3),
    }
    assert [(s.adapt, s.scored) for s in stages["generalisation"]] == [(True, False)] * 10 + [
        (False, True)
    ] * 5
    assert [n for s in stages["dynamic"] if s.name == "fog" for n in s.frames] == list(range(50))
