"""A program that was written against the release cb32e94 finds all that it names."""

import json
from pathlib import Path

import pytest

from tests.released import scenarios
from tests.support.scenes import scenes

NAMES = json.loads((Path(__file__).parent / "cb32e94/names.json").read_bytes())


def test_python_names_keep_their_parameters(vit):
    found = scenarios.python_names(vit)
    assert sorted(NAMES["python"].keys() - found.keys()) == []
    for name, parameters in NAMES["python"].items():
        assert found[name][: len(parameters)] == parameters, name


@pytest.mark.parametrize("command", NAMES["flags"])
def test_a_command_keeps_its_flags(command):
    assert set(NAMES["flags"][command]) - set(scenarios.flags(command)) == set()


def test_the_server_keeps_its_routes_and_metrics(server):
    for method in ("m2a", "tent"):
        stream = server.stream(method=method)
        stream.predict(scenes(4))
        stream.state()  # which waits for the step
    assert set(NAMES["http"]) - set(scenarios.http_names(server)) == set()
