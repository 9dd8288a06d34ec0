import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import TIMEOUT_SECONDS, wait_until

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@pytest.fixture
def browser():
    """Yield a new Chromium browser for each test.

    It is not shared between tests, because Playwright runs an event loop on this thread.
    """
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def server(rota, model, slack):
    server = rota.start_server()
    server.link = wait_until(lambda: server.list_events("sign in"))[0]["link"]
    return server


@pytest.fixture
def page(server, browser):
    """Yield a signed-in page. A script error or a CSP violation fails the test."""
    page = browser.new_page(base_url=server.url)
    page.set_default_timeout(TIMEOUT_SECONDS * 1000)
    errors = []
    page.on("pageerror", errors.append)
    page.on(
        "console",
        lambda message: "Content Security" in message.text and errors.append(message.text),
    )
    page.goto(server.link)
    yield page
    assert errors == []
