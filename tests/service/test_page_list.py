"""The live page over 1,000 streams, on a server that has just restarted."""

import re
import signal
import time
from dataclasses import replace

import pytest
from PIL import ImageEnhance
from playwright.sync_api import expect

from m2a.media import encode_png
from m2a.settings import Settings
from m2a.state.snapshot import read_snapshot, snapshot_file
from m2a.state.stream import initial_state
from service.storage.listing import save_key
from tests.service.test_page import PHONE, press
from tests.support.processes import Server
from tests.support.scenes import murky_scenes, scene, scenes

pytestmark = pytest.mark.xdist_group("page")
TROUBLED = ["stopped", "unlit", "tank-fog", "tank-doubted"]  # the worst first
IDLE = [f"idle-{number:03}" for number in range(995)]


def make_doubtful(model, stream):
    snapshot = stream.ok("POST", "/snapshots")["id"]
    state = read_snapshot(model, stream.call("GET", f"/snapshots/{snapshot}").content)
    doubtful = replace(state, guard=replace(state.guard, doubtful=True))
    stream.ok("POST", "/restore", content=bytes(snapshot_file(model, doubtful)))


def store(folder, model, names, last_frame):
    state = initial_state(model, Settings())
    save = bytes(snapshot_file(model, state, writer="x", last_frame=str(last_frame)))
    for name in names:
        path = folder / save_key(name, model.fingerprint, 1)
        path.parent.mkdir()
        path.write_bytes(save)


@pytest.fixture(scope="module")
def fleet(tiny, vit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with Server(tiny["vit"], folder).ready() as server:
        clear, fog, doubted, unlit = map(
            server.stream, ["tank-clear", "tank-fog", "tank-doubted", "unlit"]
        )
        for stream in (clear, fog, doubted):
            stream.predict(scenes(64))
        for start in (0, 64):
            fog.predict(map(encode_png, murky_scenes(64, start)))
        unlit.predict(encode_png(ImageEnhance.Brightness(scene(n)).enhance(0.08)) for n in range(8))
        for stream in (fog, doubted):
            make_doubtful(vit, stream)
        assert server.stop(signal.SIGTERM) == 0
    store(folder, vit, ["stopped"], time.time() - 1000)
    store(folder, vit, IDLE, time.time())
    with Server(tiny["vit"], folder).ready() as server:
        yield server


def row(page, name):
    return page.locator("#streams").get_by_role("button", name=name)


def names(page):
    return page.locator("#streams strong")


def test_after_a_restart_unopened_streams_have_a_status_and_charts_a_history(fleet, page):
    page.goto(f"{fleet.url}/#tank-clear")
    expect(row(page, "tank-doubted").locator(".badge")).to_have_text("doubtful")
    expect(page.locator("#confidence-chart polyline")).to_have_count(2)
    expect(page.locator("#drift-chart .drift")).to_have_count(1)


def test_fog_is_told_from_doubt_and_a_sentence_says_what_changed(fleet, page):
    page.goto(f"{fleet.url}/#tank-fog")
    expect(row(page, "tank-fog")).to_contain_text("foggy")
    for badge in (row(page, "tank-fog").locator(".badge"), page.locator("#verdict")):
        expect(badge).to_have_text("degraded")
    expect(row(page, "tank-doubted")).not_to_contain_text("foggy")
    expect(page.locator("#explanation")).to_contain_text(re.compile("foggy.*frozen model answers"))
    expect(page.locator("#detail")).not_to_contain_text("no sign of harm")


def test_a_dark_camera_is_called_dark(fleet, page):
    page.goto(f"{fleet.url}/#unlit")
    expect(row(page, "unlit").locator(".badge")).to_have_text("dark")
    expect(page.locator("#verdict")).to_have_text("dark")
    expect(page.locator("#explanation")).to_contain_text("too dark")


def test_a_stopped_camera_is_silent_in_its_row_and_its_heading(fleet, page):
    page.goto(fleet.url)
    expect(page.locator("#stream")).to_have_text("stopped")
    for place in (row(page, "stopped"), page.locator("#summary")):
        expect(place.locator(".badge")).to_have_text("silent")
        expect(place.locator("time")).to_have_text(re.compile(r"\d\d minutes ago"))
    expect(page.locator("#last-frame")).to_have_text(re.compile(r"Last frame: .*\d:\d\d"))


def test_trouble_comes_first_among_1000_streams_with_counts_and_a_search(fleet, page):
    page.goto(fleet.url)
    expect(page.locator("#extent")).to_have_text("Showing 50 of 1,000.")
    assert names(page).all_text_contents()[:4] == TROUBLED
    page.get_by_role("radio", name="trouble 4").check()
    expect(names(page)).to_have_text(TROUBLED)

    page.keyboard.press("/")
    page.keyboard.type("Idle-99")
    expect(page.locator("#extent")).to_have_text("No stream matches.")
    page.get_by_role("radio", name="all 5").check()
    expect(names(page)).to_have_text(IDLE[990:])
    page.get_by_role("searchbox").fill("Tank-Cl")
    page.keyboard.press("Enter")
    expect(page.locator("#stream")).to_have_text("tank-clear")


def test_on_a_phone_the_list_says_what_it_leaves_out(fleet, page):
    page.set_viewport_size(PHONE)
    page.goto(fleet.url)
    expect(page.locator("#extent")).to_have_text("Showing 4 of 1,000.")
    press(page, "Show more")
    expect(names(page)).to_have_count(54)
    assert page.locator("#streams").evaluate("list => list.scrollHeight == list.clientHeight")
    row(page, "unlit").click()
    expect(page.get_by_role("heading", name="unlit")).to_be_in_viewport(ratio=1)


def test_the_keyboard_keeps_its_place_while_a_camera_reorders_the_list(server, page):
    for name in ("keys-a", "keys-b", "keys-c"):
        server.stream(name).predict(scenes(4))
    page.goto(server.url)
    page.get_by_role("searchbox").fill("keys-")
    expect(page.locator("#extent")).to_have_text("3 streams.")
    for key in ("ArrowDown", "End", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#stream")).to_have_text("keys-c")

    server.stream("keys-c").predict([encode_png(scene(0).point(lambda _: 5))] * 16)
    expect(names(page)).to_have_text(["keys-c", "keys-a", "keys-b"])
    expect(row(page, "keys-c")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#file")).to_be_focused()
