"""Reviews that the release bec8fe5 stored open whole."""

import json
import shutil
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

from tests.released.record_reviews import observed, serve
from tests.released.test_stored import assert_as_released
from tests.support.scenes import scenes

RELEASE = Path(__file__).parent / "bec8fe5/reviews"
ANSWERS = json.loads((RELEASE / "answers.json").read_bytes())


def assert_opens_whole(server, state, released):
    tank = server.stream("Tank")
    assert_as_released(observed(tank), released)
    assert (tank.state()["frames"], tank.state()["settings"]["review_frames"]) == (3, 3)
    assert server.metric("m2a_store_failures_total") == 0
    export = zipfile.ZipFile(BytesIO(tank.call("GET", "/review/export").content))
    assert len([name for name in export.namelist() if name.endswith(".png")]) == 2
    # From now on its labels need no index.
    shutil.copytree(
        state / "review/!tank", state / "review/copy", ignore=shutil.ignore_patterns("index.*")
    )
    labels = [frame["label"] for frame in observed(server.stream("copy"))["frames"]]
    assert labels == [frame["label"] for frame in released["frames"]]


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("kind", ["classifier", "one-output"])  # the third is in test_review_tags
def test_a_review_opens_whole(kind, tmp_path):
    state, released = shutil.copytree(RELEASE / kind, tmp_path / "state"), ANSWERS[kind]
    with serve(kind, state) as server:
        assert_opens_whole(server, state, released)


def test_frames_outlast_both_indexes_and_their_labels_return_with_a_backup(tmp_path):
    state = shutil.copytree(RELEASE / "classifier", tmp_path / "state")
    backup = {path: path.read_bytes() for path in state.glob("review/*/index.*")}
    for path in backup:
        path.write_text("{")
    with serve("classifier", state) as server:
        tank, released = server.stream("Tank"), ANSWERS["classifier"]
        tank.predict(scenes(32))
        tank.ok("PATCH", "/settings", json={"review_frames": 1})
        assert set(observed(tank)["images"]) > set(released["images"])
        for path, content in backup.items():
            path.write_bytes(content)
        assert [each for each in observed(tank)["frames"] if each["label"]] == released["frames"][
            :2
        ]


def test_labels_from_before_a_renaming_are_kept_and_the_state_says_why_they_do_not_count(tmp_path):
    state = shutil.copytree(RELEASE / "classifier", tmp_path / "state")
    with serve("classifier", state, "--labels", "a,b,c,d") as server:
        tank = server.stream("Tank")
        assert observed(tank) == ANSWERS["classifier"] | {"accuracy": None}
        assert "renamed" in tank.state()["review"]["sentence"]
