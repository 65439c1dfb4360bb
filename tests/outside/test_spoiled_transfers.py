"""Bytes that are spoiled between Assay and an S3 server that sends no checksum."""

import random
from dataclasses import replace

import pytest

import assay
from assay import Settings
from assay.storage.backends.locations import open_backend
from assay.storage.backends.s3 import upload as s3_upload
from tests.fleets import X, files_of, save, upload
from tests.outside.commands import fresh
from tests.storage.trees import MIB, digest, plant, true_blobs
from tests.tasks.cache.test_reuse import W, linear

ONE = Settings(workers=1)
KMS = {"x-amz-server-side-encryption": "aws:kms"}


def serve(proxy, ending, bodies, headers=()):
    """Answer reads of that file with `bodies` in turn, and then truly. The list collects the reads."""
    reads, bodies = [], iter(bodies)

    def answer(request):
        reply = proxy.forward(request)
        plain = {name: value for name, value in reply.headers.items() if "checksum" not in name.lower()}
        is_read = request.method == "GET" and request.path.endswith(ending)
        reads.extend([request] * is_read)
        body = next(bodies, reply.body) if is_read else reply.body
        return replace(reply, headers=plain | dict(headers), body=body)

    proxy.answer = answer
    return reads


def flipped(data, index):
    return data[:index] + bytes([data[index] ^ 64]) + data[index + 1 :]


@pytest.fixture
def spoiled_model(minio, bucket, tmp_path):
    data = save(tmp_path / "fleet", linear(), x=X, y=X @ W).read_bytes()
    upload(minio, f"{bucket}/fleet", tmp_path / "fleet")
    return flipped(data, data.index(W.tobytes()) + 3)


def test_a_model_with_a_flipped_bit_is_read_again(bucket, proxy, spoiled_model, tmp_path):
    reads = serve(proxy, ".onnx", [spoiled_model])
    assert assay.nightly(f"{bucket}/fleet", tmp_path / "store", settings=ONE).models[0].status == "pass"
    assert len(reads) == 2


def test_a_failure_on_bytes_that_nothing_verifies_is_not_reused(bucket, proxy, spoiled_model, tmp_path):
    reads = serve(proxy, ".onnx", [spoiled_model], KMS)
    runs = [assay.nightly(f"{bucket}/fleet", tmp_path / "store", settings=ONE) for _ in range(3)]
    assert [run.models[0].status for run in runs] == ["fail", "pass", "pass"]
    assert (fresh(runs[2]), len(reads)) == (set(), 2)


@pytest.mark.parametrize("size", [1000, 11 * MIB], ids=["one part", "three parts"])
def test_every_way_of_reading_notices_a_flipped_bit(bucket, proxy, tmp_path, monkeypatch, size):
    monkeypatch.setattr(s3_upload, "PART_SIZE", 5 * MIB)
    backend, data = open_backend(bucket), random.Random(0).randbytes(size)
    backend.create("file", data)
    entry, target = backend.stat("file"), tmp_path / "file"
    for read in (
        lambda: digest(backend.read("file")),
        lambda: digest(backend.read_start("file", size + 1)),
        lambda: backend.digest_of(entry),
        lambda: (backend.download(entry, target), digest(target.read_bytes()))[1],
    ):
        reads = serve(proxy, "/file", [flipped(data, size - 1)])
        assert (read(), read(), len(reads)) == (digest(data), digest(data), 3)
    serve(proxy, "/file", [flipped(data[:10], 0)])
    assert backend.read_start("file", 10) == data[:10]


def test_a_server_whose_etags_are_no_md5s_is_soon_believed(bucket, proxy):
    """The server holds other bytes than the proxy gives, so the ETag is not their MD5."""
    backend = open_backend(bucket)
    backend.create("file", b"held")
    reads = serve(proxy, "/file", [b"read"] * 99)
    assert [backend.read("file") for _ in range(10)] == [b"read"] * 10
    assert len(reads) == 13


def test_bytes_that_never_come_the_same_twice_are_an_outage(bucket, proxy):
    backend = open_backend(bucket)
    backend.create("file", b"held")
    serve(proxy, "/file", (b"%4d" % number for number in range(99)))
    with pytest.raises(assay.StorageError, match="keeps breaking"):
        backend.read("file")


def test_a_spoiled_list_of_parts_is_sent_again(bucket, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(s3_upload, "PART_SIZE", 5 * MIB)
    spoiled = proxy.disturb(lambda one: one.method == "POST" and one.body, proxy.corrupt_request)
    assert assay.upload(plant(tmp_path, {"large": bytes(6 * MIB)}), bucket).failures == ()
    assert (len(spoiled), bytes(6 * MIB) in true_blobs(bucket)) == (1, True)


@pytest.mark.parametrize("by_tag", [True, False])
def test_a_manifest_whose_start_is_spoiled_is_still_a_tree(bucket, proxy, tmp_path, by_tag):
    manifest = assay.upload(plant(tmp_path / "tree", {"a": b"a"}), bucket, tag="t").manifest
    proxy.disturb(lambda one: one.method == "GET" and "/blobs/" in one.path, proxy.corrupt_reply)
    assay.download("tag:t" if by_tag else manifest, bucket, tmp_path / "out")
    assert files_of(tmp_path / "out") == {"a": b"a"}
