"""A program that was written against the release cb32e94 finds all that it names."""

import dataclasses
import json
import pickle
import re
from pathlib import Path

import pytest

from m2a import Settings, Stream, load_model
from m2a.errors import SettingsError
from m2a.methods import METHODS
from m2a.tasks import Task, read_class, read_mask
from tests.released import scenarios
from tests.support.scenes import scenes

NAMES = json.loads((Path(__file__).parent / "cb32e94/names.json").read_bytes())


def test_python_names_keep_their_parameters(vit):
    found = scenarios.python_names(vit)
    assert sorted(NAMES["python"].keys() - found.keys()) == []
    for name, parameters in NAMES["python"].items():
        assert found[name][: len(parameters)] == parameters, name


@pytest.mark.parametrize("command", NAMES["flags"])
def test_a_command_keeps_its_flags_in_its_old_form_and_under_m2a(command):
    subcommand = "serve" if command == "service" else re.split("[. ]", command)[1]
    for form in {command, f"m2a {subcommand}"}:
        assert set(NAMES["flags"][command]) - set(scenarios.flags(form)) == set(), form


def test_settings_are_still_a_dataclass_that_raises_our_error():
    settings = dataclasses.replace(Settings(views=2), family="pixel")
    assert Settings(**dataclasses.asdict(settings)) == pickle.loads(pickle.dumps(settings))
    assert (settings.views, settings.family) == (2, "pixel")
    with pytest.raises(SettingsError, match="views must be a whole number from 1 to 8, not 0"):
        dataclasses.replace(settings, views=0)


def test_a_stream_can_be_sent_to_another_process(vit):
    stream = Stream(vit)
    stream.predict(scenes(6))
    assert pickle.loads(pickle.dumps(stream)).predict(scenes(4, 9)) == stream.predict(scenes(4, 9))


def test_moved_modules_are_found_under_their_old_names(vit):
    from m2a.methods.rivals.tent import Tent

    from m2a.figures import Figures

    assert isinstance(METHODS["tent"], Tent)
    assert isinstance(Stream(vit).figures, Figures)


@pytest.mark.parametrize(("kind", "read"), [("vit", read_class), ("segmenter", read_mask)])
def test_a_task_can_still_be_made_from_two_functions(kind, read, tiny):
    model = load_model(tiny[kind], device="cpu", precision="fp32")
    name, expected = model.task.name, Stream(model).predict(scenes(8))
    task = Task(name="mine", network=model.task.network, read=read)
    assert isinstance(task, Task)
    assert pickle.loads(pickle.dumps(task)).name == "mine"
    model.task = task
    assert Stream(model).predict(scenes(8)) == expected

    def shout(logits, labels, size, top_k):
        return read(logits, [label.upper() for label in labels], size, top_k)

    model.task = Task(name, task.network, shout)
    assert [p.label for p in Stream(model).predict(scenes(8))] == [
        p.label.upper() for p in expected
    ]


def test_the_server_keeps_its_routes_and_metrics(server):
    for method in ("m2a", "tent"):
        stream = server.stream(method=method)
        stream.predict(scenes(4))
        stream.state()  # which waits for the step
    assert set(NAMES["http"]) - set(scenarios.http_names(server)) == set()
