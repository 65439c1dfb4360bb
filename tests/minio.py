"""A real MinIO on loopback, started once for a test process, and a fresh bucket for each test."""

import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

ACCESS_KEY = "testkey"
SECRET_KEY = "testsecret"
TOOLS = Path(__file__).resolve().parents[1] / ".tools"


@dataclass(frozen=True)
class Minio:
    port: int
    client: object
    """A plain boto3 client, to arrange and inspect buckets without the code under test."""

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"


def find_minio(tools=TOOLS):
    """The server's path. Without one the test is skipped, or in CI fails."""
    program = shutil.which("minio", path=tools / "minio" / "bin") or shutil.which("minio")
    if program:
        return program
    note = tools / "minio-unavailable.txt"
    why = note.read_text().strip() if note.exists() else "run `make minio` to install it"
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(f"CI must run the S3 tests, and MinIO is not installed: {why}", pytrace=False)
    pytest.skip(f"MinIO is not installed: {why}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def plain_client(port):
    import boto3
    from botocore.config import Config

    from assay.storage.backends.s3.client import expect_nothing_if_empty

    client = boto3.Session(ACCESS_KEY, SECRET_KEY).client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{port}",
        config=Config(connect_timeout=5, read_timeout=30, retries={"total_max_attempts": 1}),
    )
    client.meta.events.register("before-send.s3.PutObject", expect_nothing_if_empty)
    return client


def became_ready(process, client):
    from botocore.exceptions import BotoCoreError, ClientError

    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        try:
            client.list_buckets()
        except (BotoCoreError, ClientError):
            time.sleep(0.05)
        else:
            return True
    return False


@contextmanager
def running_minio(program, folder):
    environment = {
        "HOME": str(folder),
        "PATH": os.environ["PATH"],
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_UPDATE": "off",
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
    }
    log = folder / "minio.log"
    # Another process can take a free port before MinIO binds it.
    for _ in range(3):
        port = free_port()
        command = [program, "server", "data", "--address", f"127.0.0.1:{port}", "--certs-dir", "certs"]
        with log.open("w") as output:
            process = subprocess.Popen(
                [*command, "--quiet"], cwd=folder, env=environment, stdout=output, stderr=output
            )
        try:
            client = plain_client(port)
            if became_ready(process, client):
                yield Minio(port, client)
                return
        finally:
            process.kill()
            process.wait()
    pytest.fail(f"MinIO did not start:\n{log.read_text()}", pytrace=False)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minio")
    with running_minio(find_minio(), folder) as server:
        yield server
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def bucket(minio, monkeypatch):
    """The s3:// URL of an empty bucket. The environment leads boto3 to it, in child processes too."""
    name = f"test-{uuid.uuid4().hex[:16]}"
    minio.client.create_bucket(Bucket=name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    return f"s3://{name}"
