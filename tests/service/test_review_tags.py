"""Review and monitoring of a multi-label model, whose classes are red, green and blue."""

import csv
import shutil
import zipfile
from dataclasses import replace
from io import BytesIO

import pytest
from PIL import Image
from playwright.sync_api import expect

from m2a import Stream
from m2a.data.review_export import with_tags_table
from m2a.data.samples import find_samples
from m2a.media import encode_png
from m2a.models.model import Model
from service.status import summarise
from tests.released.record_reviews import serve
from tests.released.test_reviews import ANSWERS, RELEASE, assert_opens_whole
from tests.service.test_page import press, visit
from tests.service.test_page_review import answer, labels_of, start_labelling
from tests.service.test_review import kept, label
from tests.support.models import tiny_checkpoint
from tests.support.scenes import scene

pytestmark = pytest.mark.xdist_group("page")
RED, GREEN, BLUE = "red", "green", "blue"


@pytest.fixture(scope="module")
def tagger(data, tmp_path_factory):
    state = shutil.copytree(RELEASE / "multi-label", tmp_path_factory.mktemp("tagger") / "state")
    with serve("multi-label", state) as server:
        server.state = state
        yield server


def watching(tagger, *colours):
    stream = tagger.stream(review_frames=9, method="source")
    stream.predict([encode_png(Image.new("RGB", (64, 48), colour)) for colour in colours])
    return stream


def test_labels_of_the_release_that_took_it_for_a_classifier_open_as_one_tag_each(tagger):
    assert_opens_whole(tagger, tagger.state, ANSWERS["multi-label"])


@pytest.mark.parametrize(
    ("share", "said"), [(0, "gives no tags"), (0.9, "90 % of the answers have the tag")]
)
def test_a_collapse_is_told_in_terms_of_tags(share, said):
    model = Model(replace(tiny_checkpoint("vit"), task="multi-label"), "cpu", "fp32")
    stream = Stream(model, guard=False)
    stream.predict([scene(0)])
    stats = replace(stream.stats, agreement=0.1, class_shares={"cod": share})
    assert said in summarise(model, stream.state, stats).sentence


def test_a_class_stays_text_in_a_spreadsheet():
    (_, table), _ = with_tags_table(["=1+1", 'blue, "dark"'], [])
    assert list(csv.reader([table])) == [["filename", "'=1+1", 'blue, "dark"']]


def test_a_label_is_a_list_of_tags_and_an_answer_is_right_if_all_are(tagger, tmp_path):
    stream = watching(tagger, "magenta", "red", "black")
    both, red, none = sorted(kept(stream), key=lambda frame: -len(frame["served"]))
    assert [frame["served"] for frame in (both, red, none)] == [[RED, BLUE], [RED], []]
    counts = [
        tagger.metric("m2a_answers_total", stream=stream.name, **only)
        for only in ({"class": RED}, {"class": BLUE}, {})
    ]
    assert counts == [2, 1, 3]

    for wrong in (["whale"], {RED: 1}, [1], [""]):
        assert stream.call("PUT", f"/review/{red['id']}", json={"label": wrong}).is_client_error
    assert label(stream, both, [BLUE, "RED", RED])["label"] == [BLUE, RED]
    assert (label(stream, red, RED)["label"], label(stream, none, [])["label"]) == ([RED], [])
    assert stream.state()["accuracy"]["served"] == pytest.approx(1)
    label(stream, red, [RED, GREEN])
    accuracy = stream.state()["accuracy"]
    assert (accuracy["served"], accuracy["served_count_error"]) == (pytest.approx(2 / 3), None)

    zipfile.ZipFile(BytesIO(stream.call("GET", "/review/export").content)).extractall(tmp_path)
    header = next(csv.reader((tmp_path / "_classes.csv").read_text().splitlines()))
    assert header == ["filename", RED, GREEN, BLUE]
    read = {Image.open(s.path).getpixel((0, 0)): len(s.truth.names) for s in find_samples(tmp_path)}
    assert read == {(255, 0, 255): 2, (255, 0, 0): 2, (0, 0, 0): 0}


def test_the_page_shows_a_frames_tags_and_lets_them_be_ticked(tagger, page):
    stream = watching(tagger, "magenta", "magenta", "magenta")
    visit(page, tagger, stream)
    expect(page.locator("#finding")).to_contain_text(f"{RED}; {BLUE}")
    frames = start_labelling(page, stream)
    for keys in (["Enter"], ["1", "2", "Enter"], ["1", "3", "Enter"]):
        answer(page, *keys)
    assert labels_of(stream, frames) == [[RED, BLUE], [GREEN, BLUE], []]
    page.keyboard.press("Escape")
    with page.expect_download():
        press(page, "Export")
