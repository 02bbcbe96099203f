"""Labelling kept frames on the live page, for each task."""

import base64
import re
import zipfile
from io import BytesIO

import pytest
from PIL import Image
from playwright.sync_api import expect

from m2a.media import encode_png
from tests.service.test_page import PHONE, hurry, press, turn_to, visit
from tests.service.test_review import kept, label
from tests.support.models import LABELS
from tests.support.processes import Server, eventually
from tests.support.scenes import murky_scenes, scenes
from tests.support.traffic import save_detector, send, walk

pytestmark = pytest.mark.xdist_group("page")
ENTER_AGAIN = """new MutationObserver((_, observer) => {
    observer.disconnect();
    question.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
}).observe(question, { childList: true })"""


def fill_queue(stream, least):
    """Murky frames, so that the served answers and the frozen model's can differ."""
    for step in range(4):
        stream.predict(map(encode_png, murky_scenes(8, 8 * step)))
    eventually(lambda: len(kept(stream)) >= least)


def start_labelling(page, stream):
    """The frames in the sample's order, which is the page's unless the stream is taught."""
    press(page, "Label frames")
    expect(page.locator("#progress")).to_contain_text("0 labelled")
    return kept(stream, labelled=False)


def glance(page):
    """A new frame takes no answer until its replies have faded in."""
    expect(page.locator("#labelling")).to_have_attribute("aria-busy", "false")
    page.evaluate("document.getAnimations().forEach(each => each.finish())")


def answer(page, *keys):
    before = page.locator("#progress").text_content()
    glance(page)
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#progress")).not_to_have_text(before)


def labels_of(stream, frames):
    labels = {frame["id"]: frame["label"] for frame in kept(stream)}
    return [labels.get(frame["id"], "deleted") for frame in frames]


def test_review_is_turned_on_and_a_class_is_confirmed_or_corrected_with_one_key(server, page):
    stream = server.stream(seed=1, teaching="off")
    visit(page, server, stream)
    press(page, "Keep frames to label")
    expect(page.get_by_role("alert")).to_contain_text("100 frames")
    fill_queue(stream, 5)
    hurry(page)

    frames = start_labelling(page, stream)
    page.evaluate(ENTER_AGAIN)  # at the very moment that the next frame shows
    for key in ("Enter", "4", "1", "u", "s", "x"):
        answer(page, key)
    assert labels_of(stream, frames[:4]) == [frames[0]["served"], LABELS[3], None, "deleted"]
    assert page.evaluate("window.hacked") is None

    page.keyboard.press("Escape")
    with page.expect_download() as download:
        press(page, "Export")
    assert sum("." in name for name in zipfile.ZipFile(download.value.path()).namelist()) >= 2
    turn_to(page, "Details")
    press(page, "Turn off")
    expect(page.locator("#kept")).to_have_text("2 frames kept, 2 labelled.")
    press(page, "Delete frames")
    expect(page.locator("#kept")).to_have_text("No frames are kept.")


def test_a_label_that_fails_says_so_and_undo_takes_back_no_other(server, page):
    stream = server.stream(review_frames=6, teaching="off")
    stream.predict(scenes(6))
    visit(page, server, stream)
    frames, problem = start_labelling(page, stream), page.locator("#labelling-problem")
    answer(page, "1")
    stream.ok("DELETE", f"/review/{frames[1]['id']}")
    glance(page)
    page.keyboard.press("1")
    expect(problem).to_contain_text("wasn't stored")
    page.keyboard.press("u")
    expect(problem).to_be_empty()

    page.route("**/review/*", lambda route: route.abort(), times=1)
    glance(page)
    page.keyboard.press("2")
    expect(problem).to_contain_text("send it again")
    for key in ("2", "x"):
        answer(page, key)
    expect(page.locator("#previous")).to_be_disabled()
    assert labels_of(stream, frames[:4]) == [LABELS[0], "deleted", LABELS[1], "deleted"]


def test_a_stream_is_taught_a_new_class_and_again_after_forgetting(server, page, questions):
    def labels():
        return {frame["id"]: frame["label"] for frame in kept(stream, labelled=True)}

    def search(text):
        page.keyboard.press("/")
        page.get_by_label("Another class").fill(text)

    stream, given = server.stream(review_frames=8), {}
    stream.predict(scenes(8))
    visit(page, server, stream)
    start_labelling(page, stream)
    given[kept(stream, **{"for": "teaching"})[0]["id"]] = "sea bass"
    search("Sea Bass")
    answer(page, "Enter")

    given[kept(stream, **{"for": "teaching"})[0]["id"]] = "<b>wrasse"
    search("wrase")
    page.keyboard.press("Enter")
    search("<b>wrasse")
    answer(page, "Tab", "Enter")
    assert stream.ok("GET", "/classes")["own"] == ["<b>wrasse"]

    expect(page.locator("#why")).to_contain_text("at random")
    given[kept(stream, labelled=False)[0]["id"]] = "<b>wrasse"
    answer(page, "5")
    assert labels() == given
    expect(page.locator("#lesson")).to_have_text(stream.state()["teaching"]["sentence"])

    page.keyboard.press("Escape")
    turn_to(page, "Details")
    for forgetting in ("Reset", "Forget teaching"):
        press(page, forgetting)
        assert "taught" in questions.asked[-1]
        expect(page.locator("#forget-teaching")).to_be_hidden()
        turn_to(page, "Live")
        press(page, "Teach 3 kept labels again")
        expect(page.locator("#teach-again")).to_be_hidden()
        assert stream.state()["teaching"]["labels"] == 3
        turn_to(page, "Details")
    press(page, "Remove <b>wrasse")
    expect(page.locator("#own-classes")).to_be_hidden()


def test_a_label_that_looks_mistaken_comes_first_and_is_corrected_or_taken_back(server, page):
    stream = server.stream(review_frames=8, budget=0)
    stream.predict(scenes(1) * 8)
    frames = kept(stream)
    for frame in frames:
        label(stream, frame, LABELS[1] if frame is frames[4] else LABELS[0])
    page.set_viewport_size(PHONE)
    visit(page, server, stream)
    press(page, "Earlier labels")
    thumbnails = page.locator("#thumbnails button")
    expect(thumbnails.first).to_contain_text("Looks like cod")
    expect(thumbnails.first).to_be_focused()
    page.keyboard.press("Enter")
    glance(page)
    assert page.locator("#labelling").evaluate("box => box.scrollWidth == box.clientWidth")
    page.keyboard.press("1")
    expect(page.locator("#thumbnails")).not_to_contain_text("sea bass")
    thumbnails.first.press("Enter")
    glance(page)
    page.keyboard.press("t")
    expect(thumbnails).to_have_count(7)
    assert [frame["label"] for frame in kept(stream, labelled=True)] == [LABELS[0]] * 7


def test_a_classifier_names_the_live_boxes_and_a_crop_may_be_nothing(tiny, tmp_path, page):
    flags = ["--classifier", tiny["vit"]]
    with Server(save_detector(tmp_path), tmp_path / "state", *flags).ready() as server:
        stream = server.stream(review_frames=4)
        [box] = send(stream, walk())[-1]["boxes"]
        eventually(lambda: kept(stream))
        visit(page, server, stream)
        expect(page.locator("#photo .tag")).to_contain_text(box["label"])
        frames = start_labelling(page, stream)
        assert page.locator("#question canvas").bounding_box()["height"] > 300
        answer(page, "s")
        expect(page.locator("#progress")).to_contain_text("1 frame left")
        answer(page, "Enter")  # shows the skipped one again
        answer(page, "n")
        assert labels_of(stream, frames) == ["nothing"]

        expect(page.locator("#progress")).to_contain_text("No frames are left")
        send(stream, walk(60, colour="blue"))
        hurry(page)
        expect(page.locator("#question canvas")).to_be_visible()


def test_keeping_fewer_frames_is_asked_first(server, page, questions):
    stream = server.stream(review_frames=6)
    stream.predict(scenes(6))
    visit(page, server, stream, "details")
    questions.agree = False
    for frames in ("2", "9"):
        page.get_by_label("Frames to keep").fill(frames)
        press(page, "Change")
    expect(page.get_by_role("alert")).to_contain_text("9 frames")
    assert (len(kept(stream)), len(questions.asked)) == (6, 1)


def test_measured_accuracy_is_shown_with_its_intervals(server, page):
    stream = server.stream(review_frames=32)  # all of them, so that no draw decides the test
    fill_queue(stream, 5)
    for place, frame in enumerate(kept(stream)):
        label(stream, frame, frame["served"] if place % 3 else LABELS[0])
    accuracy = stream.state()["accuracy"]
    visit(page, server, stream)
    rows = page.locator("#estimates li")
    expect(rows).to_have_count(3)
    for name, text in zip(("served", "frozen", "difference"), rows.all_inner_texts(), strict=True):
        figures = [int(n) / 100 for n in re.findall(r"-?\d+", text.replace("−", "-"))]
        assert figures == pytest.approx([accuracy[name], *accuracy[f"{name}_interval"]], abs=0.0051)


def test_a_detectors_counts_are_confirmed_or_typed_over(detector, page):
    stream = detector.stream(review_frames=10, threshold=0, budget=0)
    stream.predict(scenes(8, size=(80, 60)))
    eventually(lambda: len(kept(stream)) >= 2)
    visit(page, detector, stream)
    first, second, *_ = start_labelling(page, stream)
    expect(page.locator("#question .box")).to_have_count(sum(first["served"].values()))
    small = page.locator("#question canvas").bounding_box()
    for key in "zh":
        page.keyboard.press(key)
    assert page.locator("#question canvas").bounding_box()["width"] > 1.2 * small["width"]
    expect(page.locator("#question .box").first).to_have_css("opacity", "0")
    answer(page, "Enter")
    expect(page.locator("#estimate")).to_contain_text("100")
    corrected = page.locator(".counts label").first.inner_text().strip()
    answer(page, "4", "2", "Enter")
    expected = [first["served"], second["served"] | {corrected: 42}]
    assert labels_of(stream, [first, second]) == expected
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        press(page, "Export as COCO")
    assert any(name.endswith(".json") for name in zipfile.ZipFile(download.value.path()).namelist())


def test_masks_are_shown_in_either_order_and_the_chosen_one_is_credited(segmenter, page):
    def pixels(png):
        return Image.open(BytesIO(base64.b64decode(png))).convert("RGB").tobytes()

    stream = segmenter.stream(review_frames=32, budget=0)  # nothing pauses its equaliser
    fill_queue(stream, 3)
    page.add_init_script("Math.random = () => (window.coin ??= 0)")
    visit(page, segmenter, stream)
    frames, chosen = start_labelling(page, stream), []
    for frame in frames[:2]:
        expect(page.get_by_role("dialog")).not_to_contain_text(re.compile("served|frozen|adapted"))
        shown = page.locator("#question .mask").first.evaluate("mask => mask.toDataURL()")
        page.evaluate("window.coin = 0.9")
        answer(page, "1")
        chosen += labels_of(stream, [frame])
        masks = stream.ok("GET", f"/review/{frame['id']}/answers")
        assert pixels(masks["served"]["mask"]) != pixels(masks["frozen"]["mask"])
        assert pixels(shown.partition(",")[2]) == pixels(masks[chosen[-1]]["mask"])
    assert sorted(chosen) == ["frozen", "served"]
    answer(page, "3")
    assert labels_of(stream, frames[2:3]) == ["same"]
