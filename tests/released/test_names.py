"""A program that was written against the release cb32e94 finds all that it names."""

import json
import re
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
def test_a_command_keeps_its_flags_in_its_old_form_and_under_m2a(command):
    subcommand = "serve" if command == "service" else re.split("[. ]", command)[1]
    for form in {command, f"m2a {subcommand}"}:
        assert set(NAMES["flags"][command]) - set(scenarios.flags(form)) == set(), form


def test_the_server_keeps_its_routes_and_metrics(server):
    for method in ("m2a", "tent"):
        stream = server.stream(method=method)
        stream.predict(scenes(4))
        stream.state()  # which waits for the step
    assert set(NAMES["http"]) - set(scenarios.http_names(server)) == set()
