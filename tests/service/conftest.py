import pytest
from playwright.sync_api import sync_playwright

from tests.support.processes import component

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def page():
    chromium = component("chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        failures = []
        page.on("pageerror", lambda error: failures.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        assert not failures
