"""Drawing places on the live page, and reading what they count."""

import csv
import re
import time
from itertools import islice

import pytest
from playwright.sync_api import expect

from m2a import read_video
from m2a.media import encode_png
from tests.service.test_page import PHONE, hurry, press, visit
from tests.support.processes import Server

pytestmark = pytest.mark.xdist_group("page")
FPS = 3.5
CORNERS = "Enter Shift+ArrowLeft Enter Shift+ArrowDown Enter ArrowUp Enter Backspace"


@pytest.fixture
def site(data, tmp_path, page):
    flags = ["--layout", "yolox", "--labels", data / "yolox/classes.txt", "--classes", "person"]
    page.add_init_script("sessionStorage.setItem('m2a-key', 'secret')")
    model, key = data / "yolox/yolox_nano.onnx", {"M2A_API_KEY": "secret"}
    with Server(model, tmp_path, *flags, env=key).ready() as server:
        yield server


def start_drawing(page, button):
    """A function from shares of the picture to the window's pixels."""
    press(page, button)
    expect(page.locator("#pad")).to_be_focused()
    pad = page.locator("#pad").bounding_box()
    return lambda x, y: {"x": pad["x"] + x * pad["width"], "y": pad["y"] + y * pad["height"]}


def save(page):
    page.keyboard.press("Enter")
    expect(page.locator("#drawing")).to_be_hidden()


def downloaded(page, period):
    page.get_by_label("Period to download").select_option(label=period)
    with page.expect_download() as download:
        press(page, "Download CSV")
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    return [row for row in rows if row["place"] == "__proto__" and row["count"] != "0"]


def test_a_new_user_draws_places_watches_a_count_and_downloads_the_hours(site, data, page):
    frames = islice(read_video(data / "pets/video.mp4", fps=FPS), 10)
    first, *later = (encode_png(frame.image.reduce(2)) for frame in frames)
    stream, began = site.stream(), time.time() - 10
    page.goto(site.url)
    expect(page.locator("#welcome")).to_contain_text("--cameras cameras.csv")
    stream.predict([first], times=began)
    devtools, behind = page.context.new_cdp_session(page), time.gmtime().tm_hour - 12
    devtools.send("Emulation.setTimezoneOverride", {"timezoneId": f"Etc/GMT{behind:+}"})  # at noon
    visit(page, site, stream)
    expect(page.locator("#photo .box").first).to_be_visible()

    at = start_drawing(page, "Draw a line")
    page.mouse.click(**at(0.75, 0.005))
    page.mouse.click(**at(0.75, 0.995))
    expect(page.locator("#next-step")).to_contain_text("to the left")
    theirs = {"line 1": [[0, 0.9], [0.1, 0.9]]}
    stream.ok("PATCH", "/settings", json={"lines": theirs})
    page.keyboard.press("Enter")
    expect(page.locator("#drawing-problem")).to_contain_text("another place is named “line 1”")
    page.keyboard.type("__proto__")
    save(page)

    start_drawing(page, "Draw a zone")
    for key in [*CORNERS.split(), "Tab"]:
        page.keyboard.press(key)
    page.keyboard.type("<b>in/out")
    save(page)

    page.set_viewport_size(PHONE)
    at = start_drawing(page, "Ignore an area")
    for kind, *points in [("Start", at(0, 0.01)), ("Move", at(0.25, 0.2)), ("End",)]:
        devtools.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    save(page)

    settings = stream.ok("GET", "/settings")
    assert settings["lines"].keys() == {"line 1", "__proto__"}
    assert settings["lines"]["__proto__"] == [pytest.approx([0.75, y], abs=0.005) for y in (0, 1)]
    assert settings["zones"] == {"<b>in/out": [[0.5, 0.5], [0.4, 0.5], [0.4, 0.6]]}
    assert settings["ignore"][0][::2] == [[0, 0], pytest.approx([0.25, 0.2], abs=0.005)]

    row = page.locator("#count-rows tr", has_text="__proto__")
    expect(row.locator("td")).to_have_text(["–", "0", "0", ""])
    times = ",".join(str(began + number / FPS) for number in range(1, len(later) + 1))
    stream.predict(later, times=times)
    hurry(page)
    expect(row.locator("td")).to_have_text(["person", "1", "0", ""])
    expect(page.locator("#photo .tag").first).to_have_text(re.compile(r"^#\d+$"))
    expect(page.locator("#hours")).to_have_attribute("aria-label", re.compile(r"\d in, \d out"))
    expect(page.locator("#photo .name")).to_contain_text(["<b>in/out"])
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    [hour] = downloaded(page, "7 days, by hour")
    assert (hour["direction"], hour["label"], hour["count"]) == ("in", "person", "1")
    assert re.search(f"T1[123]:00:00{re.escape(f'{-behind:+03}')}:00$", hour["start"])
    [day] = downloaded(page, "All time, by day")
    assert day["start"].endswith(f"T00:00:00{-behind:+03}:00")
