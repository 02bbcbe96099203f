"""What each release stored opens whole, and answers as it did there.

The first release had no equaliser. Its guarded streams go on with one, so their answers may change.
The second's go on as they did, apart from the stages that have come or changed since.
"""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from m2a import Stream, load_model
from m2a.equaliser import equaliser
from tests.released import scenarios
from tests.support.processes import ROOT, forked
from tests.support.scenes import write_class_folders

FIRST, SECOND = (Path(__file__).parent / name for name in ("cb32e94", "bec8fe5"))
ANSWERS = {each: json.loads((each / "answers.json").read_bytes()) for each in (FIRST, SECOND)}
SWITCHES = {"pull": "decay_to_source", "stride": "update_clipping"}

each_release = pytest.mark.parametrize("release", ANSWERS, ids=lambda folder: folder.name)


@pytest.fixture
def every_frame(monkeypatch, tmp_path):
    """The releases' equalisers measured every frame. So does today's here, and in a new process."""
    names = ("IDLE_STRIDE", "FILTERING_STRIDE")
    for name in names:
        monkeypatch.setattr(equaliser, name, 1)
    program = f"import {equaliser.__name__} as it; vars(it).update(dict.fromkeys({names}, 1))"
    (tmp_path / "sitecustomize.py").write_text(program)
    return os.pathsep.join([str(tmp_path), str(ROOT)])


def assert_as_released(found, released, where=""):
    """Today's code may add fields, and another processor may round differently."""
    if isinstance(released, dict):
        for key, value in released.items():
            if key != "memory_bytes":
                assert_as_released(found[key], value, f"{where}/{key}")
    elif isinstance(released, list):
        for place, pair in enumerate(zip(found, released, strict=True)):
            assert_as_released(*pair, f"{where}/{place}")
    elif isinstance(released, float):
        assert found == pytest.approx(released, rel=1e-3, abs=1e-4), where
    else:
        assert found == released, where


def as_today(release, name, released):
    """What is left to expect of a stream's record."""
    settings = released["before"].get("settings") or released["settings"]
    if switch := SWITCHES.get(settings["guard_without"]):
        settings |= {"guard_without": "none", switch: "off"}
    if name == "swin" and release == FIRST:  # its `early` trained all norms
        settings["layers"] = "all"
    if name == "tracked" and release == SECOND:  # its frames vote by their likeness now
        del released["answers"]
        released["after"] = {key: released["after"][key] for key in ("frames", "step")}
    released["after"].get("guard", {}).get("signals", {}).pop("takeover", None)  # it is wiser now
    if name == "cheap":  # it is watched beyond its budget
        del released["after"]["drift"]
    if release == FIRST and settings["guard"] and settings["method"] != "source":
        del released["answers"], released["before"]["guard"]["explanation"]
        if name == "murky":  # the stretched frames had made the guard lenient
            del released["before"]["guard"]["signals"]["takeover"]
        released["after"] = {"frames": released["after"]["frames"]}
    return released


@each_release
@pytest.mark.parametrize("kind", ANSWERS[FIRST]["models"])
def test_a_model_folder_keeps_its_fingerprint_and_its_answers(release, kind):
    found = scenarios.frozen_answers(scenarios.open_model(release, kind))
    assert_as_released(found, ANSWERS[release]["models"][kind])


@each_release
@pytest.mark.parametrize("name", scenarios.STREAMS)
def test_a_snapshot_continues_as_it_would_have(release, name, tmp_path, every_frame):
    kind, camera, _ = scenarios.STREAMS[name]
    model, path = scenarios.open_model(release, kind), release / "snapshots" / f"{name}.safetensors"
    direct, saved_again = Stream(model), Stream(model)
    direct.restore(path)
    direct.save(tmp_path / "again")
    saved_again.restore(tmp_path / "again")
    released = as_today(release, name, ANSWERS[release]["snapshots"][name])
    for stream in (direct, saved_again):
        stored = load_file(path)
        assert all(torch.equal(t, stored[f"tensors.{n}"]) for n, t in stream.state.tensors.items())
        full_step = {} if "budget" in stream.settings.choices else {"budget": 1}  # as it was then
        stream.change(class_balance="off", **full_step)
        assert_as_released(scenarios.continued(stream, camera), released)


@each_release
@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("m2a", {}),
        ("rem", {"method": "rem"}),
        ("cheap", {"budget": 0.2, "decay_to_source": "off"}),
        ("murky", {"guard_without": "hesitation"}),
    ],
)
def test_a_stored_default_is_no_choice_and_follows_a_better_one(
    release, name, choices, monkeypatch
):
    model = scenarios.open_model(release, "vit")
    monkeypatch.setattr(type(model.task), "defaults", {"budget": 0.5, "min_batch": 2})
    stream = Stream(model)
    stream.restore(release / "snapshots" / f"{name}.safetensors")
    assert stream.settings.choices == choices
    assert (stream.settings.budget, stream.settings.min_batch) == (choices.get("budget", 0.5), 2)

    stream.restore(release / "snapshots/unguarded.safetensors")
    stream.change(guard=True)
    assert (stream.settings.budget, stream.settings.min_batch) == (1, 4)
    stored = ANSWERS[release]["snapshots"]["unguarded"]["settings"]
    assert stream.settings.choices.items() >= (stored | {"guard": True}).items()


@each_release
def test_a_state_folder_and_a_bookmark_continue_as_they_would_have(
    release, tmp_path, monkeypatch, every_frame
):
    folder, on_server = shutil.copytree(release, tmp_path / "release"), ANSWERS[release]["server"]
    write_class_folders(folder / "data", ["cod", "tench"], each=15)
    for name in [*scenarios.SERVED, "copy"]:
        as_today(release, name, on_server[name])
        for when in ("before", "after"):
            on_server[name][when].pop("last_frame", None)
        for key in ("status", "trouble", "sentence"):  # it has been silent since
            on_server[name]["before"].pop(key, None)
        if said := on_server[name]["after"].pop("sentence", None):  # who answers is apart now
            on_server[name]["after"]["detail"] = said.rpartition(". ")[2]
    copied = on_server["copy"]  # a snapshot brings all its settings, so no flag reaches this one
    copied |= {"answers": None, "after": {"frames": copied["after"]["frames"]}}
    del copied["answers"]
    for each in (copied, *on_server["snapshots"]):  # whose default has changed since
        for settings in (each.get("settings"), each.get("before", {}).get("settings")):
            if settings and settings["guard"] and settings["budget"] == 1:
                settings["budget"] = "adaptive"
    monkeypatch.setenv("M2A_CLASS_BALANCE", "off")
    monkeypatch.setenv("M2A_BUDGET", "1")
    monkeypatch.setenv("PYTHONPATH", every_frame)
    with scenarios.serving(folder) as (site, _):
        assert_as_released(scenarios.continued_on_server(site), on_server)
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
    del released["version"]
    for run in released["runs"]:
        del run["seconds"]
        run.pop("state_bytes", None)
    if release == FIRST:  # the frames that were left are equalised
        released["runs"][-1] = {"settings": released["runs"][-1]["settings"]}
    assert_as_released(found, released)


@each_release
def test_results_give_the_same_report(release, tmp_path):
    done = forked("evaluation.report", release, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "summary.csv").read_text() == (release / "summary.csv").read_text()


@pytest.mark.filterwarnings("ignore:.*give .*--")
def test_a_snapshot_opens_whose_fingerprint_left_out_external_weights(data):
    """The release bec8fe5 saved it after eight frames."""
    stream = Stream(load_model(data / "awkward/models/external-a/model.onnx"))
    stream.restore(SECOND / "external-a.safetensors")
    assert (stream.stats.frames, stream.state.settings.threshold) == (8, 0.7)
