import pytest

from assay.storage import leases
from assay.storage.backends.locations import open_backend
from assay.storage.backends.s3 import client as s3_client
from tests.storage.proxy import running_proxy


@pytest.fixture(params=["folder", "s3"])
def location(request, tmp_path):
    """An empty root on each back end in turn."""
    if request.param == "s3":
        return f"{request.getfixturevalue('bucket')}/root"
    (tmp_path / "root").mkdir()
    return str(tmp_path / "root")


@pytest.fixture
def backend(location):
    return open_backend(location)


@pytest.fixture
def place(request, backend):
    """Write a file behind the back end's back, as another program would; `None` deletes it."""

    def on_disk(key, data):
        path = backend.local_path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if data is None else path.write_bytes(data)

    def on_s3(key, data):
        client = request.getfixturevalue("minio").client
        where = {"Bucket": backend.location.split("/")[2], "Key": f"root/{key}"}
        client.delete_object(**where) if data is None else client.put_object(**where, Body=data)

    return on_s3 if backend.location.startswith("s3://") else on_disk


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(s3_client, "FIRST_DELAY_S", 0.001)
    monkeypatch.setattr(leases, "LOOK_AGAIN_S", 0.02)


@pytest.fixture
def proxy(minio, bucket, monkeypatch):
    """Puts a proxy between boto3 and MinIO."""
    with running_proxy(minio.port) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        yield server


@pytest.fixture
def impostor(monkeypatch):
    """An endpoint with nothing behind it, for answers that MinIO would never give."""
    with running_proxy() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        yield server
