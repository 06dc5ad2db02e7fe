"""Real Chromium. Beside `wl`, `visit("runs", run="a")` opens a view in the test's namespace."""

import shutil
from urllib.parse import urlencode

import pytest

from tests.dashboard.pages import address
from tests.harness import missing


@pytest.fixture(scope="module")
def browser():
    """One for each file: while Playwright runs, no asynchronous test can start its event loop."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    program = shutil.which("chromium") or missing("chromium")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        launched = playwright.chromium.launch(executable_path=program, args=[only_loopback])
        yield launched
        launched.close()


@pytest.fixture
def complaints():
    """What the console reported. A test that expects some must clear them."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def page(browser, complaints):
    # The tests' certificates are their own.
    context = browser.new_context(viewport={"width": 1280, "height": 800}, ignore_https_errors=True)
    context.on("console", lambda message: complaints.append(message.text))
    context.on("weberror", lambda error: complaints.append(str(error.error)))
    yield context.new_page()
    assert context.cookies() == []
    context.close()


@pytest.fixture
def visit(page, shared_line):
    def open_view(view, **query):
        query = {"namespace": shared_line.ask("hello")["namespace"]} | query
        page.goto(address(shared_line, f"/{view}?{urlencode(query)}&"))

    return open_view
