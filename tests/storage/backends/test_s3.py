"""What only S3 has: pages, markers, parts, and a network that fails."""

import random
from dataclasses import replace
from urllib.parse import quote_plus, unquote

import pytest

from assay.errors import ChangedError, StorageError
from assay.storage.backends.base import Entry
from assay.storage.backends.locations import open_backend
from assay.storage.backends.s3 import backend as s3
from assay.storage.backends.s3 import upload as s3_upload
from tests.storage.proxy import Reply, refusal

MIB = 1 << 20
LARGE = random.Random(2).randbytes(5 * MIB + 1)


@pytest.fixture
def location(bucket):
    return f"{bucket}/root"


@pytest.fixture
def unfinished_uploads(minio, bucket):
    def listed(prefix):
        reply = minio.client.list_multipart_uploads(Bucket=bucket.removeprefix("s3://"), Prefix=prefix)
        return reply.get("Uploads", [])

    # Without a prefix, MinIO lists those of the other tests' buckets too.
    return lambda: [*listed("root/key"), *listed("root/.assay-check.tmp")]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(s3_upload, "PART_SIZE", 5 * MIB)


def is_put(request):
    return request.method == "PUT"


def is_get(request):
    return request.method == "GET"


def is_completion(request):
    return request.method == "POST" and "uploadId" in request.path


def listing(keys, *, more=""):
    contents = "".join(
        f'<Contents><Key>{quote_plus(key)}</Key><Size>1</Size><ETag>"e"</ETag></Contents>' for key in keys
    )
    head = f"<EncodingType>url</EncodingType><IsTruncated>{'true' if more else 'false'}</IsTruncated>"
    return Reply(200, f"<ListBucketResult>{head}{more}{contents}</ListBucketResult>".encode())


def test_folder_markers_are_not_files(backend, place):
    for key in ["", "empty/", "full/", "full/file", "hadoop_$folder$"]:
        place(key, b"")
    assert [entry.key for entry in backend.list()] == ["full/file"]
    assert backend.stat("empty/") is None


def test_the_top_of_a_bucket_is_a_root(bucket, place):
    place("key", b"x")
    assert [entry.key for entry in open_backend(bucket).list()] == ["root/key"]
    assert open_backend(bucket).local_path("root/key") is None


def test_pages_are_fetched_as_they_are_needed(backend, place, proxy, monkeypatch):
    monkeypatch.setattr(s3, "PAGE_SIZE", 2)
    for key in "abcde":
        place(key, b"x")
    entries = backend.list()
    assert (next(entries).key, len(proxy.requests)) == ("a", 1)
    assert ([entry.key for entry in entries], len(proxy.requests)) == (list("bcde"), 3)


def test_keys_that_aws_allows_and_minio_does_not_are_listed_and_fetched_truly(impostor, tmp_path):
    keys = ["../../escape", "/etc/absolute", "a//b", "a/./b", "line\nbreak"]
    impostor.answer = lambda _: listing(f"root/{key}" for key in keys)
    backend = open_backend("s3://bucket/root")
    entries = list(backend.list())
    assert [entry.key for entry in entries] == keys
    impostor.answer = lambda _: Reply(200, b"x", {"ETag": '"e"'})
    for entry in entries:
        backend.download(entry, tmp_path / "a" / "b" / "copy")
        assert unquote(impostor.requests[-1].path) == f"/bucket/root/{entry.key}"
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["copy"]


@pytest.mark.parametrize("more", [" ", "<NextContinuationToken>same</NextContinuationToken>"])
def test_a_listing_that_cannot_be_finished_is_an_error(impostor, more):
    impostor.answer = lambda _: listing(["key"], more=more)
    with pytest.raises(StorageError, match="no way to the next page"):
        list(open_backend("s3://bucket").list())


def test_a_file_without_an_etag_is_an_error_and_not_a_constant_version(impostor):
    impostor.answer = lambda _: Reply(200, b"x", {"ETag": '""'})
    with pytest.raises(StorageError, match="no ETag"):
        open_backend("s3://bucket").stat("key")


def test_a_change_is_noticed_on_a_server_that_ignores_if_match(impostor, tmp_path):
    impostor.answer = lambda _: Reply(200, b"y", {"ETag": '"new"'})
    with pytest.raises(ChangedError):
        open_backend("s3://bucket").download(Entry("key", 1, "old"), tmp_path / "copy")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "fault", [refusal(503, "SlowDown"), refusal(500, "InternalError"), Reply(502, b"<html>"), None]
)
def test_every_operation_outlasts_a_passing_fault(backend, proxy, fault, tmp_path):
    proxy.answer = lambda request: fault if len(proxy.requests) % 3 else proxy.forward(request)
    backend.check(write=True)
    assert backend.create("key", b"abc")
    (entry,) = backend.list()
    backend.download(entry, tmp_path / "copy")
    assert backend.stat("key") == entry
    assert backend.read("key") == (tmp_path / "copy").read_bytes() == b"abc"


def test_a_fault_that_stays_is_reported(backend, proxy):
    proxy.answer = lambda _: refusal(503, "SlowDown")
    with pytest.raises(StorageError, match="keeps failing with HTTP 503"):
        backend.read("key")
    assert 1 < len(proxy.requests) < 20


def test_a_body_that_breaks_off_is_fetched_again(backend, place, proxy, tmp_path):
    place("key", LARGE)
    cut = proxy.disturb(is_get, proxy.cut_reply, times=2)
    backend.download(backend.stat("key"), tmp_path / "copy")
    assert (len(cut), (tmp_path / "copy").read_bytes() == LARGE) == (2, True)
    cut = proxy.disturb(is_get, proxy.cut_reply, times=2)
    assert (backend.read("key") == LARGE, len(cut)) == (True, 2)


def test_a_download_that_keeps_breaking_leaves_no_file(backend, place, proxy, tmp_path):
    place("key", b"abcdef")
    proxy.disturb(is_get, proxy.cut_reply, times=100)
    with pytest.raises(StorageError, match="keeps breaking"):
        backend.download(backend.stat("key"), tmp_path / "copy")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("data", "matches", "fault"),
    [
        pytest.param(b"abc", is_put, "conflict", id="put-conflict"),
        pytest.param(b"abc", is_put, "lose_reply", id="put-reply-lost"),
        pytest.param(b"abc", is_put, "corrupt_request", id="put-corrupted"),
        pytest.param(LARGE, is_put, "lose_reply", id="part-reply-lost"),
        pytest.param(LARGE, is_put, "corrupt_request", id="part-corrupted"),
        pytest.param(LARGE, is_put, "forget", id="upload-forgotten"),
        pytest.param(LARGE, is_completion, "conflict", id="completion-conflict"),
        pytest.param(LARGE, is_completion, "lose_reply", id="completion-reply-lost"),
        pytest.param(LARGE, is_completion, "fail_late", id="completion-fails-after-200"),
    ],
)
def test_a_disturbed_write_succeeds_and_knows_it(backend, proxy, unfinished_uploads, data, matches, fault):
    replies = {
        "conflict": refusal(409, "ConditionalRequestConflict"),
        "forget": refusal(404, "NoSuchUpload"),
        "fail_late": refusal(200, "InternalError"),
    }
    disturbed = proxy.disturb(matches, getattr(proxy, fault, lambda _: replies[fault]))
    assert backend.create("key", data)
    assert len(disturbed) == 1
    assert backend.read("key") == data
    assert unfinished_uploads() == []


def test_a_conflict_on_completion_starts_a_new_upload(backend, proxy):
    proxy.disturb(is_completion, lambda _: refusal(409, "ConditionalRequestConflict"))
    backend.create("key", LARGE)
    assert len({request.path for request in proxy.requests if is_completion(request)}) == 2


def test_a_failed_upload_leaves_no_object_and_no_parts(backend, proxy, unfinished_uploads):
    proxy.disturb(lambda request: "partNumber=2" in request.path, lambda _: refusal(507, "XMinioStorageFull"))
    with pytest.raises(StorageError, match="is full"):
        backend.create("key", LARGE)
    assert (backend.stat("key"), unfinished_uploads()) == (None, [])


def test_a_check_leaves_no_upload_open(backend, unfinished_uploads):
    backend.check(write=True)
    assert unfinished_uploads() == []


def test_a_key_that_is_there_gets_no_write_that_a_lax_server_might_accept(backend, place, proxy):
    place("key", b"first")
    assert not backend.create("key", b"second")
    assert [request.method for request in proxy.requests] == ["HEAD"]


def test_a_server_without_conditional_writes_is_usable(backend, proxy):
    proxy.disturb(
        lambda request: "If-None-Match" in request.headers, lambda _: refusal(501, "NotImplemented")
    )
    assert backend.create("key", b"abc")
    assert backend.read("key") == b"abc"


def test_a_weak_etag_from_a_gateway_is_the_same_version(backend, place, proxy, tmp_path):
    def weaken(request):
        reply = proxy.forward(request)
        return replace(reply, headers={**reply.headers, "ETag": "W/" + reply.headers["ETag"]})

    place("key", b"abc")
    (entry,) = backend.list()
    proxy.answer = weaken
    backend.download(entry, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"abc"


@pytest.mark.parametrize("size", [6 * MIB, 50_000 * MIB, 50_000 * MIB + 1, 5 << 40])
def test_parts_keep_within_the_limits_of_s3(size):
    assert 5 * MIB <= s3_upload.part_size(size) <= 5 << 30
    assert s3_upload.part_size(size) * 10_000 >= size


def test_an_empty_file_is_sent_without_waiting_for_100_continue(bucket, proxy):
    backend = open_backend(bucket)
    assert backend.create("empty", b"")
    (put,) = [request for request in proxy.requests if request.method == "PUT"]
    assert ("Expect" in put.headers, backend.read("empty")) == (False, b"")
