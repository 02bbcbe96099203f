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
def window():
    """Each test has a tab in it. A window of its own would cost a second."""
    chromium = component("chromium")
    with sync_playwright() as playwright:
        window = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_context()
        window.new_page()  # which keeps it open
        yield window


@pytest.fixture
def page(window, questions):
    with window.new_page() as page:
        failures = []
        page.on("pageerror", lambda error: failures.append(error))
        page.on("dialog", questions.reply)
        yield page
        assert not failures
