"""A program that was written against a release finds its flags, routes and metrics."""

import dataclasses
import json
import pickle
import re
from pathlib import Path

import pytest

from m2a import Settings, Stream
from m2a.errors import SettingsError
from tests.released import scenarios
from tests.support.scenes import scenes

# The second release has all of the first one's.
NAMES = json.loads((Path(__file__).parent / "bec8fe5/names.json").read_bytes())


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


def test_the_server_keeps_its_routes_and_metrics(server):
    for method in ("m2a", "tent"):
        stream = server.stream(method=method)
        stream.predict(scenes(4))
        stream.state()  # which waits for the step
    assert set(NAMES["http"]) - set(scenarios.http_names(server)) == set()
