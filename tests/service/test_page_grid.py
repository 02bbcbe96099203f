"""The grid over 1,000 streams, on a server that has just restarted."""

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
from tests.service.test_page import PHONE, choose_photo, hurry, press, tile
from tests.support.processes import Server
from tests.support.scenes import murky_scenes, scene, scenes

pytestmark = pytest.mark.xdist_group("page")
TROUBLED = ["quiet", "unlit", "tank-fog", "tank-doubted"]  # the worst first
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
    store(folder, vit, ["quiet"], time.time() - 1000)
    store(folder, vit, IDLE, time.time())
    with Server(tiny["vit"], folder).ready() as server:
        yield server


def names(page):
    return page.locator(".tile h2")


def test_after_a_restart_trouble_comes_first_and_each_tile_says_what_is_wrong(fleet, page):
    page.goto(fleet.url)
    expect(page.get_by_role("heading", level=1)).to_have_text("4 of 1,000 cameras need attention")
    expect(page.locator("#extent")).to_have_text("Showing 96 of 1,000.")
    assert names(page).all_text_contents()[:4] == TROUBLED
    for row in fleet.http.get("/streams?status=trouble").json()["streams"]:
        expect(tile(page, row["stream"]).locator(".badge")).to_have_text(row["headline"])
        expect(tile(page, row["stream"]).get_by_text(row["sentence"])).to_be_in_viewport(ratio=1)
    expect(tile(page, "quiet")).to_contain_text(re.compile(r"Last frame \d\d minutes ago"))
    press(page, "Show more")
    expect(names(page)).to_have_count(192)
    page.get_by_role("radio", name="Need attention 4").check()
    expect(names(page)).to_have_text(TROUBLED)

    tile(page, "tank-fog").click()
    expect(page.locator("#explanation")).to_contain_text("foggy")
    expect(page.get_by_role("button", name="Take as normal")).to_be_visible()


def test_on_a_phone_the_keyboard_finds_one_among_1000_and_opens_it(fleet, page):
    page.set_viewport_size(PHONE)
    page.goto(f"{fleet.url}/#quiet")
    expect(page.locator("#last-frame-age")).to_have_text(re.compile(r"\d\d minutes ago"))
    page.keyboard.press("/")
    page.keyboard.type("Idle-99")
    expect(names(page)).to_have_text(IDLE[990:])
    page.get_by_role("searchbox").fill("Tank-Cl")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="tank-clear")).to_be_focused()
    for key in ("Tab", "Tab", "Enter"):
        expect(page.locator("#tabs")).to_be_visible()
        page.keyboard.press(key)
    expect(page.locator("#confidence-chart polyline")).to_have_count(2)
    expect(page.locator("#drift-chart .drift")).to_have_count(1)


def test_a_silent_cameras_photo_is_not_greyed(fleet, page):
    page.goto(f"{fleet.url}/#quiet")
    expect(page.locator("#live")).to_be_visible()
    choose_photo(page, scenes(1)[0])
    expect(page.get_by_role("img", name="Your photo")).to_be_visible()
    expect(page.locator("#photo figure")).to_have_css("filter", "none")


def test_trouble_moves_up_but_not_the_tile_under_the_keyboard_or_the_pointer(server, page):
    def darken(name):
        server.stream(name).predict([encode_png(scene(0).point(lambda _: 5))] * 16)
        hurry(page)
        expect(tile(page, name)).to_have_attribute("data-tone", "bad")

    a, b, c, d = (f"keys-{letter}" for letter in "abcd")
    for name in (a, b, c, d):
        server.stream(name).predict(scenes(4))
    page.goto(server.url)
    page.get_by_role("searchbox").fill("keys-")
    expect(page.get_by_role("heading", level=1)).to_contain_text("4 cameras with")
    for key in ("ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    darken(d)
    expect(names(page)).to_have_text([d, b, a, c])
    page.keyboard.press("Enter")
    expect(page.locator("#stream")).to_have_text(b)
    page.keyboard.press("Escape")
    expect(tile(page, b)).to_be_focused()

    tile(page, c).hover()
    darken(c)
    expect(names(page).last).to_have_text(c)


def test_only_tiles_in_view_with_a_new_frame_fetch_a_picture(server, page):
    def list_again():
        with page.expect_response(re.compile("/streams")):
            hurry(page)

    streams, fetched = [server.stream(f"view-{number}") for number in range(6)], []
    for stream in streams:
        stream.predict(scenes(1))
    page.set_viewport_size(PHONE | {"height": 580})  # which holds a tile and a half
    page.on("request", lambda sent: fetched.extend(re.findall(r"/frame.*=view-(\d)", sent.url)))
    page.goto(f"{server.url}/#none")
    page.get_by_role("searchbox").fill("view-")
    expect(page.locator(".pictured")).to_have_count(2)
    for number in (1, 5):
        streams[number].predict(scenes(1, 1))
    with page.expect_response(re.compile("/frame")):
        list_again()
    list_again()
    assert sorted(fetched) == ["0", "1", "1"]
    tile(page, "view-5").scroll_into_view_if_needed()
    expect(tile(page, "view-5")).to_have_class(re.compile("pictured"))
