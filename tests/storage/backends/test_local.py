"""What only a folder has: links, permissions, special files and a disk that fills."""

import errno
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from assay.errors import ChangedError, NotFoundError, StorageError
from assay.protocol.hashing import digest_bytes
from assay.storage.backends.local import staging
from assay.storage.backends.locations import open_backend
from assay.storage.backends.payload import Payload, open_payload
from assay.storage.store import Store


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def location(root):
    return str(root)


def sizes(backend):
    return {entry.key: entry.size for entry in backend.list()}


def failing(code):
    def call(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return call


def as_ordinary_user(root, statement):
    """The output of a statement that is run on `backend` in a process that permissions bind."""
    script = f"""
import os
from pathlib import Path
from assay.errors import StorageError
from assay.storage.backends.local.backend import LocalBackend
backend = LocalBackend(".")
if os.geteuid() == 0:
    os.setuid(65534)
try:
    print({statement})
except StorageError as error:
    print(error)
"""
    child = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return child.stdout


@pytest.fixture
def open_root():
    """A folder that another user can reach, which pytest's own are not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def test_links_to_files_are_followed_as_in_a_hugging_face_cache(backend, root, tmp_path):
    (tmp_path / "blob").write_bytes(b"weights")
    (root / "model.onnx").symlink_to("../blob")
    (before,) = backend.list()
    assert (before.size, backend.read("model.onnx")) == (7, b"weights")
    assert backend.local_path("model.onnx") == root / "model.onnx"
    (tmp_path / "other").write_bytes(b"WEIGHTS")
    (tmp_path / "other").replace(tmp_path / "blob")
    assert backend.stat("model.onnx").version != before.version


def test_a_rewrite_that_restores_size_and_time_is_a_new_version(backend, root, tmp_path):
    path = root / "model.onnx"
    path.write_bytes(b"old")
    entry, status = backend.stat("model.onnx"), path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(b"new")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ChangedError):
        backend.download(entry, tmp_path / "copy")


def test_a_folder_is_listed_under_each_of_its_names(backend, root, place, tmp_path):
    place("v3/model.onnx", b"x")
    (root / "latest").symlink_to("v3")
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "far.onnx").write_bytes(b"xy")
    (root / "mounted").symlink_to(tmp_path / "outside")
    assert sizes(backend) == {"latest/model.onnx": 1, "mounted/far.onnx": 2, "v3/model.onnx": 1}


def test_link_loops_end(backend, root, place, tmp_path):
    place("a/one", b"x")
    place("b/two", b"x")
    (tmp_path / "beside").touch()
    for link, target in {"a/here": ".", "a/up": "..", "above": "..", "a/b": "../b", "b/a": "../a"}.items():
        (root / link).symlink_to(target)
    assert list(sizes(backend)) == ["a/b/two", "a/one", "b/a/one", "b/two"]


@pytest.mark.parametrize("target", ["gone", "model.onnx"], ids=["dangling", "itself"])
def test_a_link_to_nothing_is_listed_and_explained(backend, root, target, tmp_path):
    (root / "model.onnx").symlink_to(target)
    (entry,) = backend.list()
    assert (entry.size, backend.stat("model.onnx")) == (0, entry)
    cause = "is a link to gone, which does not exist" if target == "gone" else "leads into a loop"
    with pytest.raises(NotFoundError, match=cause):
        backend.read("model.onnx")
    with pytest.raises(NotFoundError, match="is a link"):
        backend.download(entry, tmp_path / "copy")


def test_pipes_and_sockets_are_skipped_and_never_opened(backend, root, monkeypatch):
    os.mkfifo(root / "pipe.onnx")
    monkeypatch.chdir(root)
    with socket.socket(socket.AF_UNIX) as unix:
        unix.bind("socket.onnx")
    assert sizes(backend) == {}
    assert backend.stat("pipe.onnx") is None
    with pytest.raises(NotFoundError, match="not a regular file"):
        backend.read("pipe.onnx")


@pytest.mark.parametrize("mode", [0o000, 0o444], ids=["closed", "names-only"])
def test_an_unreadable_folder_stops_the_listing(open_root, mode):
    (open_root / "locked").mkdir()
    (open_root / "locked" / "model.onnx").touch()
    (open_root / "locked").chmod(mode)
    output = as_ordinary_user(open_root, "list(backend.list())")
    assert "locked" in output
    assert "permission denied" in output


def test_the_lost_and_found_folder_of_a_volume_does_not(open_root):
    (open_root / "lost+found").mkdir(mode=0o000)
    (open_root / "model.onnx").touch()
    assert as_ordinary_user(open_root, "[entry.key for entry in backend.list()]") == "['model.onnx']\n"


def test_a_read_only_folder_is_a_source_but_no_store(open_root):
    open_root.chmod(0o555)
    assert as_ordinary_user(open_root, "backend.check(write=False)") == "None\n"
    assert "permission denied" in as_ordinary_user(open_root, "backend.check(write=True)")


@pytest.mark.parametrize(
    "use", [lambda b: b.check(write=False), lambda b: list(b.list()), lambda b: b.read("key")]
)
def test_a_missing_folder_is_not_an_empty_one(use, tmp_path):
    with pytest.raises(StorageError, match=r"The folder .*typo does not exist"):
        use(open_backend(str(tmp_path / "typo")))
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize(
    ("path", "cause"), [("file", "is a file, not a folder"), ("file/store", "a file stands where a folder")]
)
def test_a_store_cannot_be_a_file(path, cause, tmp_path):
    (tmp_path / "file").write_bytes(b"kept")
    with pytest.raises(StorageError, match=cause):
        Store.open(tmp_path / path)
    assert (tmp_path / "file").read_bytes() == b"kept"


def test_a_folder_in_a_files_place_does_not_count_as_that_file(backend, root):
    (root / "key").mkdir()
    with pytest.raises(StorageError, match="a folder stands where a file is needed"):
        backend.create("key", b"x")


def test_a_message_stays_on_one_line(backend):
    with pytest.raises(NotFoundError) as raised:
        backend.read("two\nlines")
    assert "two\\nlines" in str(raised.value)


@pytest.mark.parametrize("use", [lambda b: b.check(write=True), lambda b: b.create("key", b"x")])
def test_a_full_disk_is_named_and_leaves_nothing(backend, root, use, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(StorageError, match=r"the disk is full\. Free some space"):
        use(backend)
    assert list(root.iterdir()) == []


def test_in_a_batch_a_short_write_is_completed_and_a_failed_one_leaves_nothing(backend, root, monkeypatch):
    write = os.write

    def grudging(descriptor, data):
        return failing(errno.ENOSPC)() if data[:1] == b"!" else write(descriptor, data[:2])

    monkeypatch.setattr(os, "write", grudging)
    outcomes = backend.create_many({"a/cut": b"12!4", "a/whole": b"12345", "a/empty": b""})
    assert "the disk is full" in str(outcomes.pop("a/cut"))
    assert outcomes == {"a/whole": True, "a/empty": True}
    assert {path.name: path.read_bytes() for path in (root / "a").iterdir()} == {
        "whole": b"12345",
        "empty": b"",
    }


def test_a_batch_is_flushed_before_any_of_it_is_named(backend, root, monkeypatch):
    flushed = []
    (root / "a").mkdir()
    monkeypatch.setattr(os, "fsync", lambda fd: flushed.append((os.fstat(fd).st_ino, len(sizes(backend)))))
    backend.create_many({"a/1": b"1", "a/2": b"2"})
    assert flushed == [
        ((root / key).stat().st_ino, named) for key, named in (("a/1", 0), ("a/2", 0), ("a", 2))
    ]


def test_a_file_is_flushed_before_it_is_named_and_its_folders_after(backend, root, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda fd: flushed.append((os.fstat(fd).st_ino, path.exists())))
    path = root / "new" / "key"
    backend.create("new/key", b"x")
    assert flushed == [
        (root.stat().st_ino, False),
        (path.stat().st_ino, False),
        (path.parent.stat().st_ino, True),
    ]


def test_files_get_the_permissions_that_the_umask_allows(backend, root):
    previous = os.umask(0o002)
    try:
        backend.create("key", b"x")
    finally:
        os.umask(previous)
    assert (root / "key").stat().st_mode & 0o777 == 0o664


def test_readers_see_nothing_of_a_file_that_is_being_written(backend, root, monkeypatch):
    folder = root / "metrics" / "date=2030-01-01"
    folder.mkdir(parents=True)
    pq.write_table(pa.table({"value": [1.0]}), folder / "first.parquet")
    chunks, seen = Payload.chunks, []

    def observed(self, length):
        yield from chunks(self, length)
        seen.append((list(sizes(backend)), list(folder.iterdir()), pq.read_table(root / "metrics").num_rows))

    monkeypatch.setattr(Payload, "chunks", observed)
    backend.create("metrics/date=2030-01-01/second.parquet", b"not Parquet yet")
    assert seen == [(["metrics/date=2030-01-01/first.parquet"], [folder / "first.parquet"], 1)]


def test_a_writer_that_is_killed_leaves_no_key_and_a_rerun_succeeds(backend, root):
    script = (
        "import os, sys; from assay.storage.backends.locations import open_backend; "
        "os.fsync = lambda _: os._exit(9); open_backend(sys.argv[1]).create('key', b'first')"
    )
    assert subprocess.run([sys.executable, "-c", script, root]).returncode == 9
    assert sizes(backend) == {}
    assert backend.create("key", b"second")
    assert sizes(backend) == {"key": 6}


def test_without_hard_links_one_writer_still_wins(backend, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda number: backend.create("key", bytes([number])), range(8)))
    assert won.count(True) == 1
    assert backend.read("key") == bytes([won.index(True)])
    assert sizes(backend) == {"key": 1}


def test_a_write_outlives_a_collector_that_takes_its_temporary_file(backend, monkeypatch):
    link = os.link

    def collected_first(source, target):
        monkeypatch.setattr(os, "link", link)
        for write in list(backend.unfinished()):
            backend.discard(write)
        link(source, target)

    monkeypatch.setattr(os, "link", collected_first)
    assert backend.create("blobs/key", b"abc")
    assert backend.read("blobs/key") == b"abc"


def test_a_subfolder_may_be_on_another_disk(backend, monkeypatch):
    link = os.link

    def within_one_folder(source, target):
        (link if source.parent == target.parent else failing(errno.EXDEV))(source, target)

    monkeypatch.setattr(os, "link", within_one_folder)
    assert backend.create("blobs/key", b"abc")
    assert backend.read("blobs/key") == b"abc"


def test_a_writer_leaves_alone_the_temporary_file_of_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "RESUMABLE_SIZE", 1)
    with open_payload(b"abc", digest_bytes(b"abc")) as payload, ExitStack() as second_writer:
        with staging.staged(payload, tmp_path) as first:
            first.rename(tmp_path / "blob")
            second = second_writer.enter_context(staging.staged(payload, tmp_path))
        assert (second, second.read_bytes()) == (first, b"abc")
    assert [one.name for one in tmp_path.iterdir()] == ["blob"]
