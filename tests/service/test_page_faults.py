"""The live page when a key is wrong, a file is refused, or the server or its store fails."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.service.test_page import choose_photo, press, snapshots, visit
from tests.service.test_persistence import without_the_store
from tests.support.processes import Server
from tests.support.scenes import scenes

pytestmark = pytest.mark.xdist_group("page")
KEYS = {"M2A_API_KEY": "open-sesame", "M2A_CAMERA_KEY": "camera"}
STALE = re.compile("stale")


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("faults") / "state"


@pytest.fixture(scope="module")
def locked(tiny, state):
    """Not the shared server, since these tests stop it."""
    with Server(tiny["vit"], state, env=KEYS).ready() as server:
        yield server


@pytest.fixture
def unlocked(locked, page):
    page.add_init_script(f"sessionStorage.setItem('m2a-key', '{KEYS['M2A_API_KEY']}')")
    return locked


def test_every_photo_gets_its_own_answer_and_none_makes_a_stream(unlocked, page):
    visit(page, unlocked, unlocked.stream("default"))
    for _ in range(2):
        assert page.locator("#file").input_value() == ""  # else a browser reports no change
        with page.expect_response(re.compile("/predict")):
            choose_photo(page, scenes(1)[0])
        expect(page.locator("#guesses li")).to_have_count(3)

    choose_photo(page, b"text", "notes.png")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("notes.png.*not an image"))
    expect(page.locator("#guesses li, #photo canvas")).to_have_count(0)
    assert "default" not in unlocked.names()


def test_a_wrong_key_is_said_to_be_wrong_and_the_form_stays(locked, page):
    def give(key):
        page.get_by_label("M2A_API_KEY").fill(key)
        page.keyboard.press("Enter")

    page.goto(locked.url)
    expect(page.get_by_label("M2A_API_KEY")).to_be_focused()
    refusals = {"guess": "is wrong", "camera": "a camera's key", "open–sesame": "It holds “–”"}
    for key, refusal in refusals.items():
        give(key)
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    page.reload()
    give(KEYS["M2A_API_KEY"])
    expect(page.locator("#connection")).to_have_text("Live")


def test_a_frozen_server_looks_stale_and_no_button_acts_on_an_unseen_stream(unlocked, page):
    pond, weir = unlocked.stream("pond"), unlocked.stream("weir")
    pond.predict(scenes(4))
    weir.predict(scenes(5))
    page.clock.install()
    visit(page, unlocked, pond, "details")
    expect(page.locator("#views img")).to_have_count(3)
    expect(page.locator("#connection")).to_have_text("Live")
    unlocked.process.send_signal(signal.SIGSTOP)
    try:
        page.clock.fast_forward(10_000)
        expect(page.locator("#summary")).to_have_class(STALE)
        expect(page.locator("#connection")).to_have_text("Stale")
        expect(page.locator("#outage")).to_contain_text("no update since")
        press(page, "Take snapshot")
        page.goto(f"{unlocked.url}/#weir/details")
        expect(page.locator("#stream")).to_have_text("weir")
        expect(page.locator("#frames")).to_be_hidden()
        expect(page.locator("#camera").get_by_role("button")).to_have_count(0)
    finally:
        unlocked.process.send_signal(signal.SIGCONT)
    expect(page.get_by_role("alert")).to_have_text("A snapshot of pond is saved.")
    expect(page.locator("#frames")).to_have_text("5")
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator(".stale")).to_have_count(0)
    assert (len(snapshots(pond)), len(snapshots(weir))) == (1, 0)


def test_without_the_store_a_reset_warns_and_snapshots_are_not_none(unlocked, state, page):
    stream = unlocked.stream()
    stream.predict(scenes(4))
    stream.ok("POST", "/snapshots")
    visit(page, unlocked, stream, "details")
    with without_the_store(state):
        press(page, "Reset")
        expect(page.get_by_role("alert")).to_contain_text("not saved")
        expect(page.locator("#store")).to_be_visible()
        expect(page.locator("#snapshots")).to_contain_text("can't be listed")
