import pytest
from playwright.sync_api import expect

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def tabs(chromium):
    """Gives a tab with those options, and the faults seen in it. A new tab costs more than most tests do."""
    known, faults = {}, []

    def tab_with(options):
        if (key := repr(options)) not in known:
            known[key] = page = chromium.new_page(**options)
            page.set_default_timeout(60_000)
            page.on("pageerror", faults.append)
            page.on("console", lambda message: faults.append(message.text))
            page.on("request", lambda one: one.is_navigation_request() or faults.append(one.url))
        return known[key]

    return tab_with, faults


@pytest.fixture
def visit(tabs):
    """Opens a file afresh. Any error in the page, and any request beyond the file, fails the test."""
    (tab_with, faults), pages = tabs, set()

    def open_page(path, fragment="", **options):
        pages.add(page := tab_with(options))
        page.goto(path.as_uri() + fragment)
        return page

    faults.clear()
    yield open_page
    for page in pages:
        if page.url.startswith("file:"):
            page.evaluate("localStorage.clear()")
        page.goto("about:blank")
    assert faults == []
