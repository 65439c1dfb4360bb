"""Uploads and downloads, on both back ends."""

import errno
import json
import os
import pickle

import pytest
from distributed import LocalCluster

import assay
from assay.errors import NotFoundError, StorageError, UsageError
from assay.storage.store import Store
from assay.storage.uploaded_tree import open_source
from tests import fleets
from tests.fleets import X, files_of, save, write
from tests.storage.trees import MIB, digest, key_of, keys_in, plant, random_files, true_blobs

TREE = {"a.bin": b"abc", "deep/er/twin.bin": b"abc", "deep/ü 名.txt": b"other", "empty": b""}


@pytest.fixture
def tree(tmp_path):
    return plant(tmp_path / "tree", TREE)


def paths_of(result):
    return [file.path for file in result.files]


def failures_of(result):
    return {failure.path: failure.message for failure in result.failures}


def test_equal_files_travel_once_and_a_repeat_sends_nothing(tree, location):
    first = assay.upload(tree, location)
    assert [(one.path, one.digest, one.size) for one in first.files] == [
        (path, digest(data), len(data)) for path, data in TREE.items()
    ]
    assert ([one.uploaded for one in first.files], first.bytes_sent) == ([True, False, True, True], 8)
    blobs = true_blobs(location)
    assert len(blobs - set(TREE.values())) == 1
    again = assay.upload(tree, location)
    assert (again.bytes_sent, again.manifest, any(one.uploaded for one in again.files)) == (
        0,
        first.manifest,
        False,
    )
    assert (true_blobs(location), keys_in(location, "leases")) == (blobs, [])


def test_a_tree_comes_back_by_its_manifest_or_its_tag(tree, location, tmp_path):
    first = assay.upload(tree, location, tag="Fleet-1.0")
    write(tree / "a.bin", b"changed")
    assay.upload(tree, location, tag="Fleet-1.0")
    assay.download(first.manifest, location, tmp_path / "out")
    assert files_of(tmp_path / "out") == TREE
    later = assay.download("tag:Fleet-1.0", location, tmp_path / "out")
    assert files_of(tmp_path / "out") == TREE | {"a.bin": b"changed"}
    assert [file.path for file in later.files if file.downloaded] == ["a.bin"]
    with pytest.raises(NotFoundError, match=r"Did you mean 'Fleet-1\.0'"):
        assay.download("tag:fleet-1.0", location, tmp_path / "out")


def test_a_blob_comes_back_as_one_file(tree, location, tmp_path):
    manifest = assay.upload(tree, location).manifest
    assay.download(digest(b"abc"), location, tmp_path / "new" / "one")
    assay.download(digest(b""), location, tmp_path / "new" / "empty")
    assay.download(manifest, location, tmp_path / "raw", raw=True)
    assert files_of(tmp_path / "new") == {"empty": b"", "one": b"abc"}
    assert digest((tmp_path / "raw").read_bytes()) == manifest
    with pytest.raises(UsageError, match="is a folder"):
        assay.download(digest(b"abc"), location, tmp_path)
    with pytest.raises(NotFoundError, match="has no blob"):
        assay.download(digest(b"never"), location, tmp_path / "never")


def test_a_damaged_blob_is_not_downloaded_and_the_rest_is(tree, location, place, tmp_path):
    manifest = assay.upload(tree, location).manifest
    place(key_of(b"other"), b"0ther")
    result = assay.download(manifest, location, tmp_path / "out")
    assert "is damaged" in failures_of(result)["deep/ü 名.txt"]
    assert files_of(tmp_path / "out") == {path: data for path, data in TREE.items() if data != b"other"}


def test_a_download_never_writes_outside_its_folder(location, tmp_path):
    store, out, outside = (
        Store.open(location),
        tmp_path / "out",
        plant(tmp_path / "outside", {"mine": b"keep"}),
    )
    blob = {"digest": store.put_blob(b"abc"), "size": 3}
    escapes = ["../outside/a", f"{outside}/b", "x/../../outside/c", "link/d", "link/new/e", ""]
    files = dict.fromkeys([*escapes, "file-link", "good"], blob)
    manifest = store.put_blob(
        json.dumps({"kind": "assay.manifest", "files": files}, separators=",:").encode()
    )
    out.mkdir()
    (out / "link").symlink_to(outside)
    (out / "file-link").symlink_to(outside / "mine")
    result = assay.download(manifest, location, out)
    assert (sorted(failures_of(result)), paths_of(result)) == (sorted(escapes), ["file-link", "good"])
    assert (list(outside.iterdir()), files_of(outside)) == ([outside / "mine"], {"mine": b"keep"})


def test_several_paths_are_named_from_the_folder_they_share(tmp_path):
    plant(tmp_path / "in", {"a/model.onnx": b"1", "b/model.onnx": b"2", "c/d/e": b"3"})
    paths = [tmp_path / "in" / name for name in ("a/model.onnx", "b/model.onnx", "c", "c/d/e")]
    assert paths_of(assay.upload(paths, tmp_path / "store")) == ["a/model.onnx", "b/model.onnx", "c/d/e"]
    assert paths_of(assay.upload(paths[0], tmp_path / "store")) == ["model.onnx"]


@pytest.mark.parametrize("cache_size", [0, 1 << 30], ids=["streamed", "spooled"])
def test_an_s3_prefix_gives_the_manifest_of_the_same_folder(
    tree, location, minio, bucket, tmp_path, cache_size
):
    write(tree / "large", bytes(9 * MIB))
    fleets.upload(minio, f"{bucket}/source", tree)
    result = assay.upload(f"{bucket}/source", location, settings=assay.Settings(cache_size=cache_size))
    assert result.manifest == assay.upload(tree, tmp_path / "other").manifest
    assert true_blobs(location) == true_blobs(tmp_path / "other")
    assert paths_of(assay.upload(f"{bucket}/source/deep/ü 名.txt", location)) == ["ü 名.txt"]


def test_a_dry_run_says_what_is_new_and_writes_nothing(tree, location):
    assay.upload(tree, f"{location}/not-yet", dry_run=True)
    assert keys_in(location) == []
    assay.upload(tree, location, exclude=["*.txt"])
    before = keys_in(location)
    result = assay.upload(tree, location, dry_run=True, tag="t")
    assert [file.path for file in result.files if file.new] == ["deep/ü 名.txt"]
    assert (result.bytes_sent, keys_in(location)) == (0, before)


def test_a_store_inside_the_tree_is_not_uploaded(tree):
    assert assay.upload(tree, tree / "store").manifest == assay.upload(tree, tree / "store").manifest


def test_bad_files_fail_alone_and_a_rerun_completes_the_job(tree, location):
    bad = {"loop": "..", "itself": "itself", "dangling": "gone"}
    for name, target in bad.items():
        (tree / "deep" / name).symlink_to(target)
    write(tree / os.fsdecode(b"\xff.bin"), b"latin")
    os.mkfifo(tree / "pipe")
    result = assay.upload(tree, location, tag="t")
    causes = {
        "deep/loop": "a loop",
        "deep/itself": "a loop",
        "deep/dangling": "not exist",
        "\\udcff.bin": "UTF-8",
    }
    assert {path: causes[path] in text for path, text in failures_of(result).items()} == dict.fromkeys(
        causes, True
    )
    assert (result.manifest, true_blobs(location), keys_in(location, "tags")) == (
        None,
        set(TREE.values()),
        [],
    )
    for loop in ("loop/", "loop"):
        again = assay.upload(tree, location, exclude=[loop, "itself", "dangling", "/[^a].bin"])
        assert (again.failures, again.bytes_sent, paths_of(again)) == ((), 0, list(TREE))


def test_an_unreadable_file_and_folder_fail_alone(tree, tmp_path, monkeypatch):
    def denying(function, name):
        def call(path, *arguments, **options):
            if str(path).endswith(name):
                raise PermissionError(errno.EACCES, "Permission denied")
            return function(path, *arguments, **options)

        return call

    # File modes would not stop root.
    monkeypatch.setattr(os, "scandir", denying(os.scandir, "/deep/er"))
    monkeypatch.setattr(type(tree), "open", denying(type(tree).open, ".txt"))
    result = assay.upload(tree, tmp_path / "store")
    assert sorted(failures_of(result)) == ["deep/er/", "deep/ü 名.txt"]
    assert all("permission denied" in text for text in failures_of(result).values())
    assert paths_of(result) == ["a.bin", "empty"]


@pytest.mark.parametrize("size", [10, 9 * MIB], ids=["small", "large"])
def test_a_file_that_changes_fails_and_its_twin_is_sent_instead(location, tmp_path, size):
    data = bytes(size)
    tree = plant(tmp_path / "tree", {"a": data, "b": data, "c": b"other"})

    def change(stage, done, total):
        if (stage, done) == ("send", 0):
            write(tree / "a", b"\1" + data[1:])

    result = assay.upload(tree, location, progress=change)
    assert (list(failures_of(result)), paths_of(result)) == (["a"], ["b", "c"])
    assert "changed" in result.failures[0].message
    assert true_blobs(location) == {data, b"other"}


def test_a_truncated_blob_is_healed_by_its_file(tree, location, place):
    place(key_of(b"other"), b"oth")
    assert not assay.upload(tree, location).failures
    assert true_blobs(location) >= set(TREE.values())


def test_progress_counts_every_byte_once(tmp_path):
    seen = []
    plant(tmp_path / "tree", random_files(5) | {"large": bytes(17 * MIB)})
    assay.upload(tmp_path / "tree", tmp_path / "store", progress=lambda *step: seen.append(step))
    for stage in ("hash", "send"):
        done = [done for name, done, _ in seen if name == stage]
        assert (done[0], done[-1], sorted(set(done))) == (0, 1500 + 17 * MIB, done)
        assert len(done) > 10


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("nowhere", {}, "does not exist"),
        ("tree", {"include": "*.none"}, "no file to upload"),
        ("tree", {"tag": "../up"}, "cannot be a tag"),
    ],
)
def test_a_mistake_stops_the_upload_before_a_store_is_made(tree, tmp_path, path, options, cause):
    with pytest.raises(UsageError, match=cause):
        assay.upload(tmp_path / path, tmp_path / "store", **options)
    assert not (tmp_path / "store").exists()


def test_a_store_of_a_newer_format_is_refused(tree, location, place):
    place("format.json", b'{"format": 3}')
    for use in (assay.verify_store, assay.collect_garbage, lambda store: assay.upload(tree, store)):
        with pytest.raises(StorageError, match="Upgrade Assay"):
            use(location)
    assert keys_in(location) == ["format.json"]


def test_dask_spreads_the_files(location, tmp_path):
    files = random_files(300) | {"large": bytes(9 * MIB)}
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, processes=False, protocol="tcp://", **loopback) as cluster:
        settings = assay.Settings(scheduler=cluster.scheduler_address)
        result = assay.upload(plant(tmp_path / "tree", files), location, settings=settings)
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) >= 6
    assert result.bytes_sent == sum(map(len, files.values()))
    assert true_blobs(location) > set(files.values())


def test_a_tag_is_one_source_for_the_nightly_wherever_it_moves(location, tmp_path):
    save(tmp_path / "fleet/m", x=X, y=2 * X)
    manifest = assay.upload(tmp_path / "fleet", location, tag="fleet").manifest
    assert [(one.model, one.status) for one in assay.nightly("tag:fleet", location).models] == [
        ("m/model.onnx", "pass")
    ]
    save(tmp_path / "fleet/m", x=X, y=3 * X)
    assay.upload(tmp_path / "fleet", location, tag="fleet")
    assert [one.kind for one in assay.nightly("tag:fleet", location).regressions] == ["status"]
    pinned = pickle.loads(pickle.dumps(open_source(manifest, location)))
    assert (pinned.location, [entry.key for entry in pinned.list("m")]) == (
        manifest,
        ["m/model.onnx", "m/samples.npz"],
    )
    assert assay.verify_store(location).faults == ()
