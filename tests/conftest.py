import os
from pathlib import Path

import pytest
from hypothesis import settings

import assay  # noqa: F401  (switches telemetry off before any test imports a library)

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testkey",
    AWS_SECRET_ACCESS_KEY="testsecret",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The specifications and conformance cases, which only a maintainer's checkout has beside it."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "conformance").is_dir():
        pytest.skip("../shared is absent")
    return folder
