"""Kills, races and a bad network: no blob is ever wrong or lost, and a rerun completes the job."""

import json
import random
import resource
import signal
import subprocess
import sys
import time

import pytest

import assay
from assay.storage.backends.base import Unfinished
from assay.storage.backends.local import staging as local_staging
from assay.storage.backends.locations import open_backend
from assay.storage.backends.s3 import unfinished as s3_unfinished
from assay.storage.backends.s3 import upload as s3_upload
from tests.fleets import files_of
from tests.storage.proxy import Reply, refusal
from tests.storage.trees import MIB, digest, key_of, keys_in, plant, random_files, true_blobs

LARGE = random.Random(7).randbytes(16 * MIB)
PART = 5 * MIB

# Dies at the given audit event of those that change a disk or use the network, as `kill -9` would end it.
UPLOADER = """
import itertools, os, sys
import assay
from assay.storage.backends.local import staging as local_staging
from assay.storage.backends.s3 import upload as s3_upload
s3_upload.PART_SIZE = local_staging.RESUMABLE_SIZE = 5 << 20
tree, store, unit, limit = *sys.argv[1:4], int(sys.argv[4])
steps = itertools.count(1)
def at_event(event, _):
    if event in ("http.client.send", "os.link", "os.remove", "os.mkdir") and next(steps) == limit:
        os.kill(os.getpid(), 9)
def at_progress(stage, done, total):
    if unit == "bytes" and stage == "send" and done >= limit:
        os.kill(os.getpid(), 9)
if unit == "events":
    sys.addaudithook(at_event)
sys.exit(bool(assay.upload(tree, store, tag="t", progress=at_progress).failures))
"""


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(s3_upload, "PART_SIZE", PART)
    monkeypatch.setattr(local_staging, "RESUMABLE_SIZE", PART)


def uploader(tree, store, unit="events", limit=0):
    return subprocess.Popen([sys.executable, "-c", UPLOADER, tree, store, unit, str(limit)])


def command(*arguments, **options):
    done = subprocess.run(
        [sys.executable, "-m", "assay", *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in done.stderr
    return done


def assert_restores(location, files, out):
    assert true_blobs(location) >= set(files.values())
    assert assay.download("tag:t", location, out).failures == ()
    assert files_of(out) == files


def is_blob_put(request):
    return request.method == "PUT" and "/blobs/" in request.path


def test_an_uploader_killed_at_seeded_points_leaves_only_true_blobs(location, tmp_path):
    files = random_files(30) | {"large": LARGE[: 11 * MIB]}
    tree, kept, codes = plant(tmp_path / "tree", files), set(), []
    for limit in sorted(random.Random(1).sample(range(2, 110), 6)):
        codes.append(uploader(tree, location, "events", limit).wait())
        found = true_blobs(location)
        assert found >= kept
        assert assay.verify_store(location).faults == () if "format.json" in keys_in(location) else not found
        kept = found
    assert codes.count(-signal.SIGKILL) >= 2
    assay.upload(tree, location, tag="t")
    assert_restores(location, files, tmp_path / "out")


def test_a_killed_large_upload_continues_from_its_finished_parts(location, backend, tmp_path):
    tree = plant(tmp_path / "tree", {"large": LARGE + LARGE[::-1]})
    assert uploader(tree, location, "bytes", 2 * PART).wait() == -signal.SIGKILL
    assert (true_blobs(location), len(list(backend.unfinished()))) == (set(), 1)
    assert 0 < assay.upload(tree, location, tag="t").bytes_sent <= 32 * MIB - PART - MIB
    assert list(backend.unfinished()) == []
    assert_restores(location, files_of(tree), tmp_path / "out")


def begun(minio, bucket, parts):
    where = {"Bucket": bucket.removeprefix("s3://"), "Key": key_of(LARGE)}
    where["UploadId"] = minio.client.create_multipart_upload(**where)["UploadId"]
    for number, body in parts.items():
        minio.client.upload_part(**where, PartNumber=number, Body=body)


@pytest.mark.parametrize("page", [1, 2, 1000])
def test_only_finished_parts_with_the_right_bytes_are_spared(minio, bucket, tmp_path, monkeypatch, page):
    monkeypatch.setattr(s3_unfinished, "PARTS_IN_A_PAGE", page)
    begun(minio, bucket, {})
    begun(minio, bucket, {1: LARGE[:PART], 2: bytes(PART), 3: LARGE[2 * PART : 3 * PART], 9: b"too many"})
    assert assay.upload(plant(tmp_path, {"large": LARGE}), bucket).bytes_sent == len(LARGE) - 2 * PART
    assert LARGE in true_blobs(bucket)


def test_a_server_that_repeats_its_page_of_parts_is_not_asked_for_ever(impostor, monkeypatch):
    monkeypatch.setattr(s3_unfinished, "PARTS_IN_A_PAGE", 1)
    part = "<IsTruncated>true</IsTruncated><Part><PartNumber>1</PartNumber><ETag>e</ETag></Part>"
    impostor.answer = lambda _: Reply(200, f"<ListPartsResult>{part}</ListPartsResult>".encode())
    assert s3_unfinished.finished_parts("bucket", Unfinished("key", "id", 0)) == {1: "e"}


def test_a_local_remnant_with_other_bytes_is_mended(tmp_path):
    remnant = f".assay-{digest(LARGE).removeprefix('sha256:')}.tmp"
    plant(tmp_path, {"tree/large": LARGE, f"store/{remnant}": LARGE[: 3 * MIB] + bytes(20 * MIB)})
    assert assay.upload(tmp_path / "tree", tmp_path / "store").bytes_sent == 13 * MIB
    assert LARGE in true_blobs(tmp_path / "store")


def test_eight_writers_race_and_all_finish(location, backend, tmp_path):
    files = random_files(40) | {"large": LARGE[: 11 * MIB]}
    tree = plant(tmp_path / "tree", files)
    writers = [uploader(tree, location) for _ in range(8)]
    assert [writer.wait() for writer in writers] == [0] * 8
    assert_restores(location, files, tmp_path / "out")
    assert (len(keys_in(location, "uploads")), len(keys_in(location, "tags"))) == (8, 1)
    assert keys_in(location, "leases") == []


@pytest.mark.parametrize("seed", range(2))
def test_a_network_that_drops_delays_corrupts_and_refuses_spoils_nothing(bucket, proxy, tmp_path, seed):
    def delay(request):
        time.sleep(0.05)
        return proxy.forward(request)

    def faults_for(request):
        faults = {"drop": lambda _: None, "lose": proxy.lose_reply, "delay": delay}
        faults["503"] = lambda _: refusal(503, "SlowDown")
        if request.body:
            faults["corrupt"] = proxy.corrupt_request
        if request.method == "GET" and "/blobs/sha256/" in request.path and "uploadId" not in request.path:
            faults |= {"corrupt reply": proxy.corrupt_reply, "cut": proxy.cut_reply}
        return faults

    files = random_files(120, seed) | {"large": LARGE}
    # No one path is struck so often that giving up would be right.
    struck = proxy.disturb_at_random(seed, faults_for, share=0.4, most=2)
    assert assay.upload(plant(tmp_path / "tree", files), bucket, tag="t").failures == ()
    assert assay.download("tag:t", bucket, tmp_path / "out").failures == ()
    assert assay.verify_store(bucket).faults == ()
    proxy.answer = proxy.forward
    assert set(struck) >= {"drop", "lose", "delay", "503", "corrupt", "corrupt reply"}
    assert files_of(tmp_path / "out") == files
    assert true_blobs(bucket) > set(files.values())


def test_a_server_that_ignores_conditions_and_sha256_still_holds_true_blobs(bucket, minio, proxy, tmp_path):
    def lax(request):
        if not is_blob_put(request):
            return proxy.forward(request)
        name, key = request.path.removeprefix("/").split("/", 1)
        body = request.body if seen.setdefault(key, request) is not request else b"?" + request.body[1:]
        try:
            reply = minio.client.put_object(
                Bucket=name, Key=key, Body=body, ContentMD5=request.headers["Content-MD5"]
            )
        except minio.client.exceptions.ClientError:
            return refusal(400, "BadDigest")
        return Reply(200, headers={"ETag": reply["ETag"]})

    files, seen = random_files(10), {}
    proxy.answer = lax
    assay.upload(plant(tmp_path / "tree", files), bucket, tag="t")
    assert len(seen) == 11
    assert_restores(bucket, files, tmp_path / "out")


def test_a_server_that_stops_is_not_waited_for_file_by_file(bucket, proxy, tmp_path):
    def stop_midway(request):
        puts.extend([request] if is_blob_put(request) else [])
        return None if len(puts) > 20 else proxy.forward(request)

    files, puts = random_files(1100, size=20), []
    tree, proxy.answer = plant(tmp_path / "tree", files), stop_midway
    result = assay.upload(tree, bucket, tag="t")
    assert (result.manifest, len(result.files) + len(result.failures)) == (None, 1100)
    assert all("keeps breaking" in failure.message for failure in result.failures)
    assert len(result.files) <= 20
    assert len(puts) < len(result.failures)
    proxy.answer = proxy.forward
    assert {file.digest for file in result.files} <= set(map(digest, true_blobs(bucket)))
    assert assay.upload(tree, bucket, include="f1?.bin").failures == ()


def test_parts_outlast_a_server_that_stops(bucket, proxy, tmp_path):
    proxy.disturb(lambda request: "partNumber=4" in request.path, lambda _: None, times=99)
    tree = plant(tmp_path / "tree", {"large": LARGE, "small": b"small"})
    assert [file.path for file in assay.upload(tree, bucket).files] == ["small"]
    proxy.answer = proxy.forward
    assert assay.upload(tree, bucket, tag="t").bytes_sent == len(LARGE) - 3 * PART
    assert_restores(bucket, files_of(tree), tmp_path / "out")


def test_a_denied_bucket_ends_the_command_with_its_cause(bucket, proxy, tmp_path):
    proxy.answer = lambda _: refusal(403, "AccessDenied")
    done = command("upload", plant(tmp_path, {"a": b"a"}), "--store", bucket)
    assert (done.returncode, "access is denied" in done.stderr) == (2, True)


def test_a_disk_that_cannot_take_a_file_fails_that_file_alone(tmp_path):
    files, store = {"large": LARGE + b"!", "medium": bytes(2 * MIB), "small": b"small"}, tmp_path / "store"
    arguments = ["upload", plant(tmp_path / "tree", files), "--store", store, "--tag", "t", "--json"]
    done = command(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB)))
    assert (done.returncode, "larger than this disk" in done.stderr) == (2, True)
    assert [failure["path"] for failure in json.loads(done.stdout)["failures"]] == ["large", "medium"]
    assert (true_blobs(store), list(open_backend(str(store)).unfinished())) == ({b"small"}, [])
    done = command(*arguments)
    small = {"path": "small", "digest": digest(b"small"), "size": 5, "new": False, "uploaded": False}
    assert (done.returncode, json.loads(done.stdout)["files"][2]) == (0, small)
    assert "B/s, 0:00:00 left" in done.stderr
    assert_restores(store, files, tmp_path / "out")


def test_the_commands_exit_by_what_they_find(tmp_path):
    tree, store = plant(tmp_path / "tree", {"a": b"abc"}), ["--store", tmp_path / "store"]
    assert digest(b"abc") in command("upload", tree, *store).stdout
    assert command("download", digest(b"abc"), *store, "--out", tmp_path / "a").returncode == 0
    assert "dry run" in command("store", "gc", *store).stdout
    assert command("store", "verify", *store, "--delete").returncode == 2
    plant(tmp_path, {f"store/{key_of(b'abc')}": b"abd", "bundle/workload.json": "{}"})
    done = command("store", "verify", *store)
    assert (done.returncode, f"damaged: {key_of(b'abc')}" in done.stdout) == (1, True)
    assert command("download", digest(b"abc"), *store, "--out", tmp_path / "b").returncode == 2
    assert command("upload", tmp_path / "bundle", *store).returncode == 1
