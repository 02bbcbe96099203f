import json

from evaluation.gauntlet.runs import Outcome
from evaluation.gauntlet.streams import TRIALS
from tests.support.processes import forked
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
