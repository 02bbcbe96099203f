"""Reviews that the release bec8fe5 stored open whole."""

import json
import shutil
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

from tests.released.record_reviews import MODELS, observed, serve
from tests.released.test_stored import assert_as_released

RELEASE = Path(__file__).parent / "bec8fe5/reviews"
ANSWERS = json.loads((RELEASE / "answers.json").read_bytes())


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("kind", MODELS)
def test_a_review_opens_whole_and_its_labels_then_outlast_its_indexes(kind, tmp_path):
    state, released = shutil.copytree(RELEASE / kind, tmp_path / "state"), ANSWERS[kind]
    if kind == "one-output":  # it is now a model of two classes, whose answers those weren't
        released = {part: released[part] for part in ("frames", "images")}
    with serve(kind, state) as server:
        tank = server.stream("Tank")
        assert_as_released(observed(tank), released)
        assert (tank.state()["frames"], tank.state()["settings"]["review_frames"]) == (3, 3)
        assert server.metric("m2a_store_failures_total") == 0
        for index in state.glob("review/*/index.*"):
            index.unlink()
        shutil.copytree(state / "review/!tank", state / "review/copy")
        labels = [frame["label"] for frame in observed(server.stream("copy"))["frames"]]
        assert labels == [frame["label"] for frame in released["frames"]]
        assert (
            len(zipfile.ZipFile(BytesIO(tank.call("GET", "/review/export").content)).filelist) == 3
        )


def test_labels_from_before_a_renaming_are_kept_and_the_state_says_why_they_do_not_count(tmp_path):
    state = shutil.copytree(RELEASE / "classifier", tmp_path / "state")
    with serve("classifier", state, "--labels", "a,b,c,d") as server:
        tank = server.stream("Tank")
        assert observed(tank) == ANSWERS["classifier"] | {"accuracy": None}
        assert "renamed" in tank.state()["review"]["sentence"]
