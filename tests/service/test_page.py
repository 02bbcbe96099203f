from playwright.sync_api import expect

from tests.support.models import LABELS
from tests.support.processes import Server
from tests.support.scenes import scenes

expect.set_options(timeout=30_000)


def test_an_operator_can_do_everything_from_the_page(tiny, tmp_path, page):
    with Server(tiny["vit"], tmp_path, env={"M2A_API_KEY": "secret"}).ready() as server:
        server.stream("road", seed=1)
        tank, fetched = server.stream("tank"), []
        for step in range(3):
            tank.predict(scenes(8, 8 * step))
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(server.url)
        page.get_by_label("M2A_API_KEY").fill("secret")
        page.get_by_role("button", name="Open").click()

        page.get_by_role("button", name="tank").click()
        expect(page.locator("#step")).to_have_text("3")
        expect(page.locator("#verdict")).to_have_text("healthy")
        expect(page.locator("#confidence-chart polyline")).to_have_count(2)

        page.locator("#file").set_input_files(
            {"name": "a.png", "mimeType": "image/png", "buffer": scenes(1)[0]}
        )
        expect(page.locator("#views img")).to_have_count(3)
        expect(page.locator("#guesses li")).to_have_count(3)

        page.get_by_role("button", name="low-freq").click()
        expect(page.get_by_role("button", pressed=True)).to_have_text("low-freq")
        page.get_by_role("button", name="Snapshot").click()
        expect(page.locator("#snapshots")).to_contain_text("step 3")
        page.get_by_role("button", name="Reset").click()
        expect(page.locator("#step")).to_have_text("0")
        page.get_by_role("button", name="Restore").click()
        expect(page.locator("#step")).to_have_text("3")
        assert (tank.state()["frames"], tank.state()["settings"]["family"]) == (24, "low-freq")

        page.locator("#file").set_input_files(
            {"name": "b.png", "mimeType": "image/png", "buffer": b"text"}
        )
        expect(page.get_by_role("alert")).to_contain_text("not an image")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert all(url.startswith((server.url, "data:")) for url in fetched)


def test_a_label_stays_text(server, stream, page):
    for step in range(4):
        stream.predict(scenes(16, 16 * step))
    page.goto(f"{server.url}/#{stream.name}")
    page.locator("#file").set_input_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": scenes(1)[0]}
    )
    expect(page.get_by_text(LABELS[-1]).first).to_be_visible()
    assert page.evaluate("window.hacked") is None
