"""Many small files at once, on both back ends, and what that costs."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from assay.errors import StorageError
from assay.storage import store as store_module
from assay.storage.backends.local import staging as local_staging
from assay.storage.backends.locations import open_backend
from assay.storage.backends.s3 import backend as s3
from assay.storage.store import Store
from tests.fleets import files_of
from tests.storage.proxy import refusal
from tests.storage.trees import digest, key_of, keys_in, true_blobs

BLOBS = [b"blob %d" % number for number in range(40)]


def test_many_files_are_created_and_none_is_overwritten(backend, place):
    place("a/taken", b"first")
    files = {"a/taken": b"second", "a/empty": b"", "a/odd name+%?#ü": b"x", "b/c": b"y"}
    assert backend.create_many(files) == {key: key != "a/taken" for key in files}
    assert {key: backend.read(key) for key in files} == files | {"a/taken": b"first"}
    assert list(backend.unfinished()) == []


def test_a_deleted_file_is_gone_and_an_absent_one_is_no_fault(backend):
    backend.create_many({"a/b": b"1", "a/c": b"2"})
    backend.delete(["a/b", "a/never", "nowhere/either"])
    assert keys_in(backend.location) == ["a/c"]


@pytest.mark.parametrize("page_size", [3, 7, 1000])
@pytest.mark.parametrize("step", [1, 2, 9])
def test_sizes_names_exactly_the_keys_that_exist(backend, monkeypatch, page_size, step):
    monkeypatch.setattr(s3, "PAGE_SIZE", page_size)
    monkeypatch.setattr(s3, "WORTH_A_PAGE", 2)
    present = {f"k/{number:03}": bytes(number) for number in range(5, 40) if number % 3}
    backend.create_many(present)
    asked = [f"k/{number:03}" for number in range(0, 50, step)]
    assert backend.sizes(asked) == {key: len(present[key]) for key in asked if key in present}


def test_ten_keys_never_list_the_store(bucket, proxy):
    Store(open_backend(bucket)).blob_sizes(map(digest, BLOBS[:10]))
    assert {request.method for request in proxy.requests} == {"HEAD"}
    assert len(proxy.requests) <= 11


def test_a_hundred_thousand_keys_cost_one_request_in_an_empty_store(bucket, proxy):
    assert Store(open_backend(bucket)).blob_sizes(digest(b"%d" % number) for number in range(100_000)) == {}
    assert len(proxy.requests) == 1


def test_a_store_far_larger_than_the_upload_is_not_paged_through(bucket, proxy, monkeypatch):
    monkeypatch.setattr(s3, "PAGE_SIZE", 4)
    monkeypatch.setattr(s3, "WORTH_A_PAGE", 3)
    backend = open_backend(bucket)
    backend.create_many({f"k/{number:03}": b"x" for number in range(60)})
    proxy.requests.clear()
    assert len(backend.sizes([f"k/{number:03}" for number in range(0, 60, 10)])) == 6
    assert [request.method for request in proxy.requests].count("GET") == 1


def test_a_batch_stores_what_any_thread_adds(location, monkeypatch):
    monkeypatch.setattr(store_module, "_BATCH_BLOBS", 7)
    with Store.open(location).batch() as batch, ThreadPoolExecutor(4) as threads:
        assert list(threads.map(batch.add, BLOBS * 2)) == [digest(blob) for blob in BLOBS * 2]
    assert true_blobs(location) == set(BLOBS)


def test_a_batch_heals_a_truncated_blob(location, place):
    place(key_of(b"abc"), b"a")
    with Store.open(location).batch() as batch:
        batch.add(b"abc")
        batch.add(b"def")
    assert true_blobs(location) == {b"abc", b"def"}


def test_after_a_failed_flush_the_blobs_still_wait(bucket, proxy):
    batch = Store.open(bucket).batch()
    for blob in BLOBS[:3]:
        batch.add(blob)
    proxy.disturb(lambda request: request.method == "PUT", lambda _: refusal(403, "AccessDenied"), times=99)
    with pytest.raises(StorageError, match="access is denied"):
        batch.flush()
    proxy.answer = proxy.forward
    batch.flush()
    assert true_blobs(bucket) == set(BLOBS[:3])


def test_small_blobs_cost_one_put_each_and_a_lost_reply_is_not_a_rival(bucket, proxy):
    backend = open_backend(bucket)
    lost = proxy.disturb(lambda request: request.method == "PUT", proxy.lose_reply)
    assert set(backend.create_many({key_of(blob): blob for blob in BLOBS}).values()) == {True}
    puts = [request for request in proxy.requests if request.method == "PUT"]
    assert (len(lost), len(puts), len(proxy.requests)) == (1, len(BLOBS) + 1, len(BLOBS) + 3)
    assert all({"Content-MD5", "If-None-Match"} <= request.headers.keys() for request in puts)


def test_a_configured_proxy_is_not_bypassed(bucket, proxy, minio, monkeypatch):
    def relay(request):
        return proxy.forward(replace(request, path=request.path.removeprefix(minio.endpoint)))

    proxy.answer = relay
    for name, value in {"AWS_ENDPOINT_URL": minio.endpoint, "http_proxy": proxy.endpoint}.items():
        monkeypatch.setenv(name, value)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_A_NEW_CLIENT", bucket)
    open_backend(bucket).create_many({"a": b"1", "b": b"2"})
    assert sorted(request.body for request in proxy.requests if request.method == "PUT") == [b"1", b"2"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has syncfs")
@pytest.mark.parametrize(("answer", "flushes"), [(0, 1), (-1, len(BLOBS))], ids=["together", "one by one"])
def test_local_blobs_are_all_flushed_before_any_is_named(tmp_path, monkeypatch, answer, flushes):
    store, events = Store.open(tmp_path), []
    store.put_blob(b"makes the folder")

    class Library:
        def syncfs(self, _):
            events.append(("all", len(keys_in(tmp_path, "blobs"))))
            return answer

    monkeypatch.setattr(local_staging, "_libc", Library)
    monkeypatch.setattr(
        local_staging.os, "fsync", lambda _: events.append(("one", len(keys_in(tmp_path, "blobs"))))
    )
    with store.batch() as batch:
        for blob in BLOBS:
            batch.add(blob)
    assert events == [("all", 1), *[("one", 1)] * flushes, ("one", 1 + len(BLOBS))]
    assert len(files_of(tmp_path / "blobs")) == 1 + len(BLOBS)
