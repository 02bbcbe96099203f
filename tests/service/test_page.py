"""One camera on the page: what its two views show, and what their buttons do."""

import re
from itertools import combinations

import pytest
from playwright.sync_api import expect

from m2a.media import encode_png
from tests.support.models import LABELS
from tests.support.scenes import murky_scenes, scenes

pytestmark = pytest.mark.xdist_group("page")
PHONE = {"width": 360, "height": 700}


def visit(page, site, stream, view="live"):
    page.goto(f"{site.url}/#{stream.name}{'/details' * (view == 'details')}")
    expect(page.locator(f"#{view}")).to_be_visible()


def turn_to(page, view):
    page.get_by_role("link", name=view, exact=True).click()
    expect(page.locator(f"#{view.lower()}")).to_be_visible()


def hurry(page):
    """The page asks the server at once, as when its tab comes back."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def tile(page, name):
    return page.locator(f'.tile[href="#{name}"]')


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose_photo(page, content, name="a.png"):
    page.locator("#file").set_input_files(
        {"name": name, "mimeType": "image/png", "buffer": content}
    )


def snapshots(stream):
    return stream.ok("GET", "/snapshots")["snapshots"]


def is_within(inner, outer):
    return all(
        outer[start] - 0.5 <= inner[start]
        and inner[start] + inner[length] <= outer[start] + outer[length] + 0.5
        for start, length in (("x", "width"), ("y", "height"))
    )


def test_an_operator_can_do_everything_from_the_page(server, stream, page, questions):
    fetched = []
    for step in range(3):
        stream.predict(scenes(8, 8 * step))
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(server.url)
    page.get_by_role("searchbox").fill(stream.name)
    tile(page, stream.name).click()
    expect(page.locator("#verdict")).to_have_text("Working")
    expect(page.locator("#guesses li")).to_have_count(3)
    paper = re.compile("drift|mask|verdict|frozen|snapshot", re.IGNORECASE)
    expect(page.locator("#camera")).not_to_contain_text(paper, use_inner_text=True)

    turn_to(page, "Details")
    expect(page.locator("#step")).to_have_text("3")
    expect(page.locator("#confidence-chart polyline")).to_have_count(2)
    before = page.locator("#views img").last.get_attribute("src")
    press(page, "low-freq")
    expect(page.get_by_role("button", pressed=True)).to_have_text("low-freq")
    expect(page.locator("#views img").last).not_to_have_attribute("src", before)

    page.get_by_label("Note for the snapshot").fill("before <b>cleaning")
    page.keyboard.press("Enter")
    expect(page.locator("#snapshots")).to_contain_text(re.compile("before <b>cleaning.*step 3"))
    press(page, "Reset")
    expect(page.locator("#step")).to_have_text("0")
    press(page, "Restore")
    expect(page.locator("#step")).to_have_text("3")
    expect(page.locator("#drift-chart .mark title")).to_contain_text(["restored", "reset"])
    assert (stream.state()["frames"], stream.state()["settings"]["family"]) == (24, "low-freq")

    questions.agree = False
    press(page, "Delete camera")
    assert stream.name in questions.asked[-1]
    assert stream.name in server.names()
    questions.agree = True
    press(page, "Delete camera")
    expect(page.locator("#extent")).to_contain_text("No camera's name")
    assert stream.name not in server.names()
    assert all(url.startswith((server.url, "data:")) for url in fetched)


def test_a_label_stays_text(server, stream, page):
    for step in range(4):
        stream.predict(scenes(16, 16 * step))
    visit(page, server, stream)
    choose_photo(page, scenes(1)[0])
    expect(page.get_by_text(LABELS[-1]).first).to_be_visible()
    assert page.evaluate("window.hacked") is None


def test_the_picture_follows_the_camera_and_its_repair_is_in_the_details(server, page):
    stream = server.stream(budget=0)  # so that nothing pauses the equaliser
    stream.predict(map(encode_png, murky_scenes(16)))
    visit(page, server, stream, "details")
    expect(page.get_by_role("img", name="As it came")).to_be_visible()
    expect(page.get_by_role("img", name="Repaired")).to_be_visible()
    expect(page.locator("#confidence-chart")).to_contain_text("budget of 0")

    turn_to(page, "Live")
    expect(page.locator("#finding")).to_have_text(stream.ok("GET", "/frame")["prediction"]["label"])
    stream.predict(scenes(1, size=(96, 48)))
    hurry(page)
    expect(page.locator("#photo canvas")).to_have_attribute("width", "96")


def test_a_live_mask_leaves_clear_what_is_outside_the_region(segmenter, page):
    stream = segmenter.stream(roi=[0.5, 0, 1, 1])
    stream.predict(scenes(1, size=(64, 48)))
    visit(page, segmenter, stream)
    opacities = page.locator(".mask").evaluate(
        "mask => [8, 56].map(x => mask.getContext('2d').getImageData(x, 24, 1, 1).data[3])"
    )
    assert opacities == [0, 255]


def test_the_labels_of_live_boxes_never_cover_each_other(detector, page):
    def apart(a, b):
        spans = (("x", "width"), ("y", "height"))
        return any(min(a[s] + a[n], b[s] + b[n]) - max(a[s], b[s]) < 0.5 for s, n in spans)

    stream = detector.stream(threshold=0)
    [prediction] = stream.predict(scenes(1, size=(400, 300)))["predictions"]
    visit(page, detector, stream)
    expect(page.locator(".box")).to_have_count(len(prediction["boxes"]))
    expect(page.locator(".tag").first).to_be_visible()
    tags = [tag.bounding_box() for tag in page.locator(".tag:visible").all()]
    assert len(tags) > 1
    assert all(apart(a, b) for a, b in combinations(tags, 2))
    assert all(is_within(tag, page.locator(".photo").first.bounding_box()) for tag in tags)


def test_a_link_to_a_missing_stream_shows_no_controls(server, page):
    reasons = {
        "no-such-tank": "no such camera",
        "not a name": "No camera can",
        "gone/details": "no such",
    }
    for address, reason in reasons.items():
        page.goto(f"{server.url}/#{address}")
        expect(page.locator("#explanation")).to_contain_text(reason)
        expect(page.locator("#camera").get_by_role("button")).to_have_count(0)


def test_a_baseline_is_asked_about_and_can_be_undone(server, stream, page, questions):
    stream.predict(scenes(64))
    stream.predict(map(encode_png, murky_scenes(32)))
    drift = stream.state()["drift"]
    assert drift > 0.01
    visit(page, server, stream, "details")
    questions.agree = False
    press(page, "Set baseline")
    assert stream.name in questions.asked[0]
    assert stream.state()["drift"] == drift

    questions.agree = True
    press(page, "Set baseline")
    expect(page.locator("#drift")).to_have_text("0.00")
    press(page, "Undo baseline")
    expect(page.locator("#drift")).to_have_text(f"{drift:.2f}")


def test_a_double_click_takes_one_snapshot_and_the_page_deletes_it(server, stream, page):
    stream.predict(scenes(4))
    visit(page, server, stream, "details")
    page.get_by_role("button", name="Take snapshot").dblclick(delay=100)
    expect(page.get_by_role("alert")).to_contain_text("saved")
    expect(page.locator("#snapshots li")).to_have_count(1)
    assert len(snapshots(stream)) == 1
    press(page, "Delete")
    expect(page.locator("#snapshots li")).to_have_count(0)
    assert snapshots(stream) == []


def test_a_restore_names_the_settings_that_it_changes(server, page, questions):
    stream = server.stream(family="pixel")
    stream.predict(scenes(4))
    stream.ok("POST", "/snapshots")
    stream.ok("PUT", "/family", json={"family": "low-freq"})
    stream.ok("POST", "/reset")
    visit(page, server, stream, "details")
    press(page, "Weights only")
    expect(page.locator("#step")).to_have_text("1")
    expect(page.get_by_role("button", pressed=True)).to_have_text("low-freq")

    press(page, "Restore")
    expect(page.get_by_role("alert")).to_contain_text("family from low-freq to pixel")
    assert "family from low-freq to pixel" in questions.asked[-1]
    expect(page.get_by_role("button", pressed=True)).to_have_text("pixel")


def test_on_a_phone_nothing_is_clipped_and_a_notice_is_in_view(server, page):
    stream = server.stream("w" * 64, seed=1)
    stream.predict(scenes(4))
    stream.ok("POST", "/snapshots")
    page.set_viewport_size(PHONE)
    visit(page, server, stream, "details")
    press(page, "Restore")
    expect(page.get_by_role("alert")).to_contain_text("is back at")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    for button in page.locator("#snapshots button").all():
        assert is_within(button.bounding_box(), page.locator("#snapshots").bounding_box())
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.get_by_role("searchbox").fill("www")
    expect(tile(page, stream.name)).to_be_in_viewport(ratio=1)
