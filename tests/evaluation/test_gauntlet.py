import json

import pytest

from evaluation.gauntlet.real import real_samples
from evaluation.gauntlet.runs import Outcome
from evaluation.gauntlet.streams import TRIALS
from m2a.errors import DataError
from tests.support.processes import Server, forked
from tests.support.scenes import write_class_folders, write_masked_frames


def gauntlet(server, data, out, *options):
    before = server.metric("m2a_answered_frames_total")
    done = forked(
        "evaluation.gauntlet", "--url", server.url, "--data", data, "--out", out, *options
    )
    assert done.returncode == 0, done.stderr
    results = json.loads((out / "results.json").read_bytes())
    assert (results["format"], results["version"]) == ("m2a-gauntlet", 1)
    return results["streams"], server.metric("m2a_answered_frames_total") - before


def test_every_stream_runs_and_a_rerun_pays_only_for_the_guard(server, tmp_path):
    data = write_class_folders(tmp_path / "data", ["cod", "tench"], each=8)
    rows, _ = gauntlet(server, data, tmp_path, "--frames", 16)
    assert [row["name"] for row in rows] == list(TRIALS)
    clean = rows[0]  # its two classes are equally common
    assert clean["frozen_recall"] == pytest.approx(100 - clean["frozen"])
    again, frames = gauntlet(server, data, tmp_path, "--frames", 16, "--streams", "fog,stuck")
    assert again == [row for row in rows if row["name"] in ("fog", "stuck")]
    assert frames == 16 + 16 + 8


def test_a_segmenter_is_scored_by_its_pixels(segmenter, tmp_path):
    data = write_masked_frames(tmp_path / "data")
    ((row,), _) = gauntlet(segmenter, data, tmp_path, "--streams", "black-night")
    assert row["frames"] == 8
    assert row["frozen"] % 12.5 != 0


def test_a_bad_quarter_shows_though_the_whole_is_ahead():
    frozen, guarded = Outcome([100, 100, 100, 100, 0, 0, 0, 0], 100), Outcome([0] * 7 + [100], 0)
    assert (guarded.error, guarded.worst_quarter(frozen)) == (12.5, 50)


def test_tracks_are_read_as_people_save_them_and_an_empty_cell_is_named(data, tmp_path):
    def boxes(text):
        (tmp_path / "gt.txt").write_text(text)
        return [box.corners for box in real_samples(tmp_path, 1)[0].truth.boxes]

    (tmp_path / "video.mp4").symlink_to(data / "pets/video.mp4")
    assert boxes("People\nframe;id;x;y;w;h\n\n1; 7; 10; 20; 30; 40\n") == boxes("1,7,10,20,30,40,1")
    with pytest.raises(DataError, match="line 1 has ''"):
        boxes("1,7,,20,30,40,1")


def test_a_detector_is_scored_on_a_recording_with_tracks(data, tmp_path):
    flags = ["--layout", "yolox", "--labels", data / "yolox/classes.txt"]
    with Server(data / "yolox/yolox_nano.onnx", tmp_path / "state", *flags).ready() as server:
        flags = ["--url", server.url, "--real", data / "pets", "--frames", 8, "--out", tmp_path]
        done = forked("evaluation.gauntlet", *flags)
    assert done.returncode == 0, done.stderr
    [row] = json.loads((tmp_path / "results.json").read_bytes())["streams"]
    assert row["guarded_ap50"] == pytest.approx(row["frozen_ap50"], abs=1)
    assert (row["frozen_ap50"] > 80, row["trouble"], row["holds"]) == (True, 0, True)
