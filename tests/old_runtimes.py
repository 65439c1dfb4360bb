"""The `old_runtimes` fixture: a package index that is a folder of real wheels, and a cache of its own."""

import os
import shutil

import pytest

from scripts.download_runtimes import FOLDER, RELEASES


@pytest.fixture(scope="session")
def runtime_cache(tmp_path_factory):
    yield (folder := tmp_path_factory.mktemp("cache"))
    shutil.rmtree(folder)


@pytest.fixture
def old_runtimes(runtime_cache, monkeypatch):
    """Without the wheels the test is skipped, or in CI fails."""
    if not all(any(FOLDER.glob(f"onnxruntime-{release}-*.whl")) for release in RELEASES):
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail("CI must test other releases, and `make runtimes` did not get them.", pytrace=False)
        pytest.skip("The older releases of ONNX Runtime are absent: run `make runtimes`")
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(FOLDER))
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(runtime_cache))
    return runtime_cache / "assay/runtimes"
