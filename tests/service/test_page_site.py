"""The page of a site with a cameras file and two models, and its accessibility."""

import re
import shutil
import time

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from tests.service.test_page import PHONE, hurry, press, tile, turn_to, visit
from tests.service.test_page_review import glance
from tests.service.test_review import kept, label
from tests.support.cameras import behind_login, mjpeg, web_server
from tests.support.processes import Server, eventually
from tests.support.scenes import scenes
from tests.support.traffic import GATE, send, walk

pytestmark = pytest.mark.xdist_group("page")
WALL = {"width": 1920, "height": 1080}
VIOLATIONS = """async (options) => {
    const { violations } = await axe.run({ ...options, resultTypes: ["violations"] });
    return violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def site(tiny, squares, folder):
    """`pond` has a wrong password, `gate` has counted one, and `tank` has labels."""
    fish = shutil.copytree(tiny["vit"], folder / "fish")
    flags = ["--model", f"fish={fish}", "--cameras", folder / "cameras.csv"]
    with web_server(behind_login(mjpeg(1), "Basic", "me", "right")) as camera:
        (folder / "cameras.csv").write_text(f"stream,source\npond,http://me:hunter2@{camera}/\n")
        with Server(f"squares={squares}", folder / "state", *flags).ready() as server:
            send(server.stream("gate", lines=GATE), walk(time.time() - 2))
            tank = server.stream("tank", model="fish", review_frames=8)
            tank.predict(scenes(8))
            eventually(lambda: len(kept(tank)) == 8)
            for frame in kept(tank)[:6]:
                label(tank, frame, frame["served"])
            tank.ok("POST", "/snapshots")
            eventually(lambda: server.stream("pond").state()["trouble"])
            yield server


def check_with_axe(page):
    """Only colours change with the scheme, so each width needs the other rules once."""
    for size in (WALL, PHONE):
        page.set_viewport_size(size)
        for scheme, options in (("light", {}), ("dark", {"runOnly": ["color-contrast"]})):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(VIOLATIONS, options) == [], (size, scheme)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_every_view_and_dialog_passes_axes_checks(site, page):
    page.goto(site.url)
    page.evaluate(AXE_SCRIPT)
    expect(page.locator(".pictured").first).to_be_visible()
    check_with_axe(page)

    visit(page, site, site.stream("gate"))
    expect(page.locator("#hours")).to_be_visible()
    check_with_axe(page)
    press(page, "Draw a line")
    expect(page.locator("#pad")).to_be_focused()
    check_with_axe(page)

    visit(page, site, site.stream("tank"))
    press(page, "Earlier labels")
    expect(page.locator("#thumbnails button").first).to_be_focused()
    check_with_axe(page)
    page.keyboard.press("Escape")
    press(page, "Label frames")
    glance(page)
    check_with_axe(page)
    page.keyboard.press("Escape")
    turn_to(page, "Details")
    expect(page.locator("#views img, #snapshot-rows li")).to_have_count(4)
    check_with_axe(page)


def test_the_grid_has_a_wrong_password_first_with_counts_and_a_broken_file(site, folder, page):
    page.goto(site.url)
    expect(page.locator(".tile").first).to_contain_text(re.compile("pond.*Wrong password"))
    expect(tile(page, "pond")).to_contain_text(site.stream("pond").state()["sentence"])
    expect(tile(page, "gate")).to_contain_text("Today 1 in, 0 out at gate")
    expect(tile(page, "tank")).to_contain_text("Sees ")

    (folder / "cameras.csv").write_text("stream,sauce\n")
    error = eventually(lambda: site.http.get("/cameras").json()["error"])
    hurry(page)
    expect(page.locator("#cameras-error")).to_contain_text(error)
    tile(page, "pond").click()
    turn_to(page, "Details")
    expect(page.locator("#source")).to_contain_text("Failing since")
    expect(page.locator("#delete-stream")).to_be_hidden()
    assert "hunter2" not in page.content()


def test_each_camera_has_its_own_model_and_a_reload_compares_both(site, tiny, folder, page):
    visit(page, site, site.stream("gate"), "details")
    expect(page.locator("#models")).to_contain_text(re.compile("squares.*doesn't learn"))
    expect(page.locator("#families")).to_be_hidden()
    visit(page, site, site.stream("tank"), "details")
    expect(page.locator("#families")).to_be_visible()

    shutil.copytree(tiny["retrained"], folder / "fish", dirs_exist_ok=True)
    with page.expect_response(re.compile("/reload")) as response:
        press(page, "Reload fish")
    reply = response.value.json()
    [row] = reply["streams"]
    shares = [f"{100 * row[model]:.0f} %" for model in ("old", "new")]
    expect(page.locator("#comparison-rows tr > *")).to_have_text(["tank", "6", *shares])
    expect(page.locator("#models")).to_contain_text(reply["fingerprint"][:8])
    expect(page.locator("#snapshots")).to_contain_text("of another model")
    turn_to(page, "Live")
    expect(page.locator("#review-problem")).to_contain_text("model")
