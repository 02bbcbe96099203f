import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import component

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]

expect.set_options(timeout=30_000)


class Questions:
    """What the page has asked, and how the operator replies."""

    def __init__(self):
        self.asked, self.agree = [], True

    def reply(self, dialog):
        self.asked.append(dialog.message)
        dialog.accept() if self.agree else dialog.dismiss()


@pytest.fixture
def questions():
    return Questions()


@pytest.fixture(scope="module")  # no longer, since its event loop keeps `asyncio.run` from starting
def browser():
    chromium = component("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser, questions):
    with browser.new_context() as context:
        page, failures = context.new_page(), []
        page.on("pageerror", lambda error: failures.append(error))
        page.on("dialog", questions.reply)
        yield page
        assert not failures
