import atexit
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import assay  # noqa: F401  (switches telemetry off before any test imports a library)

pytest_plugins = [
    "tests.chromium",
    "tests.minio",
    "tests.old_runtimes",
    "tests.optional_torch",
    "tests.warm_sandboxes",
]

# Whatever a developer's shell points at, no test may reach it: not AWS, a metadata address or a Prefect API.
for name in list(os.environ):
    if name.startswith(("AWS_", "ASSAY_", "PREFECT_API_")):
        del os.environ[name]
os.environ.update(
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    BOTO_CONFIG=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testkey",
    AWS_SECRET_ACCESS_KEY="testsecret",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
)
# A Prefect profile in the developer's home could name an API, too.
os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="assay-prefect-")
atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)
for name in ("no_proxy", "NO_PROXY"):
    os.environ[name] = ",".join(filter(None, [os.environ.get(name), "127.0.0.1", "localhost"]))

# A shell's background job ignores Ctrl-C, and so would each command that a test means to interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The specifications and conformance cases, which only a maintainer's checkout has beside it."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "conformance").is_dir():
        pytest.skip("../shared is absent")
    return folder
