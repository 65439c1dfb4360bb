"""A real Chromium, started once for a module of tests."""

import importlib
import os
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[1] / "scripts"
# Playwright itself switches background networking off. With this, no name resolves at all.
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic", "--disable-gpu", "--no-proxy-server"]


def require_chromium():
    """The browser's path. Without one the test is skipped, or in CI fails."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SCRIPTS)
        installer = importlib.import_module("install_chromium")
    if program := installer.find_chromium():
        return program
    why = (
        installer.NOTE.read_text().strip() if installer.NOTE.exists() else "run `make chromium` to install it"
    )
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(f"CI must test the report's page, and Chromium is not installed: {why}", pytrace=False)
    pytest.skip(f"Chromium is not installed: {why}")


# Playwright holds an event loop on this thread while it lives, which Dask and Prefect must not meet.
@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    program = require_chromium()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()
