"""What the release cb32e94 stored opens, and answers as it did there."""

import json
import shutil
from pathlib import Path

import pytest

from m2a import Stream, load_model
from tests.released import scenarios
from tests.support.processes import forked
from tests.support.scenes import write_class_folders

RELEASE = Path(__file__).parent / "cb32e94"
ANSWERS = json.loads((RELEASE / "answers.json").read_bytes())


def assert_as_released(found, released, where=""):
    """Today's code may add fields, and another processor may round differently."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_as_released(found[key], value, f"{where}/{key}")
    elif isinstance(released, list):
        for place, pair in enumerate(zip(found, released, strict=True)):
            assert_as_released(*pair, f"{where}/{place}")
    elif isinstance(released, float):
        assert found == pytest.approx(released, rel=1e-3, abs=1e-4), where
    else:
        assert found == released, where


@pytest.mark.parametrize("kind", ANSWERS["models"])
def test_a_model_folder_keeps_its_fingerprint_and_its_answers(kind):
    found = scenarios.frozen_answers(scenarios.open_model(RELEASE, kind))
    assert_as_released(found, ANSWERS["models"][kind])


@pytest.mark.parametrize("name", scenarios.STREAMS)
def test_a_snapshot_continues_as_it_would_have(name, tmp_path):
    kind, camera, _ = scenarios.STREAMS[name]
    model = scenarios.open_model(RELEASE, kind)
    direct, saved_again = Stream(model), Stream(model)
    direct.restore(RELEASE / "snapshots" / f"{name}.safetensors")
    direct.save(tmp_path / "again")
    saved_again.restore(tmp_path / "again")
    released = ANSWERS["snapshots"][name]
    if name == "swin":  # its `early` trained all norms, and the setting now says so
        released = released | {"settings": released["settings"] | {"layers": "all"}}
    for stream in (direct, saved_again):
        assert_as_released(scenarios.continued(stream, camera), released)


def test_a_state_folder_and_a_bookmark_continue_as_they_would_have(tmp_path):
    folder = shutil.copytree(RELEASE, tmp_path / "release")
    write_class_folders(folder / "data", ["cod", "tench"], each=15)
    with scenarios.serving(folder) as (site, _):
        assert_as_released(scenarios.continued_on_server(site), ANSWERS["server"])
        assert site.metric("m2a_store_failures_total") == 0

        (folder / "out").mkdir()
        bookmark = json.loads((folder / "unfinished.json").read_bytes())
        (folder / "unfinished.json").rename(folder / "out/unfinished.json")
        before = site.metric("m2a_answered_frames_total")
        done = forked(*scenarios.REPLAY, "--url", site.url, "--out", "out", cwd=folder)
        assert done.returncode == 0, done.stderr
        frames_done = bookmark["current"]["scorecard"]["counts"][1]
        assert site.metric("m2a_answered_frames_total") - before == 300 - frames_done
    found, released = (
        json.loads((f / "results.json").read_bytes()) for f in (folder / "out", folder)
    )
    for run in released["runs"]:
        del run["seconds"]
    assert_as_released(found, released)


def test_results_give_the_same_report(tmp_path):
    done = forked("evaluation.report", RELEASE, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "summary.csv").read_text() == (RELEASE / "summary.csv").read_text()


@pytest.mark.filterwarnings("ignore:.*give .*--")
def test_a_snapshot_opens_whose_fingerprint_left_out_external_weights(data):
    """The release bec8fe5 saved it after eight frames."""
    stream = Stream(load_model(data / "awkward/models/external-a/model.onnx"))
    stream.restore(RELEASE.with_name("bec8fe5") / "external-a.safetensors")
    assert (stream.stats.frames, stream.state.settings.threshold) == (8, 0.7)
