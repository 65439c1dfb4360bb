"""The `torch` fixture, for tests that need the extra."""

import importlib.util
import os

import pytest


@pytest.fixture(scope="session")
def torch():
    """Without it the test is skipped, or in CI fails."""
    if importlib.util.find_spec("torch") is None:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail("CI must run the Torch tests, and `make torch` did not install it.", pytrace=False)
        pytest.skip("Torch is not installed: run `make torch`")
    return importlib.import_module("torch")
