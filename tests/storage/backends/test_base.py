"""What every back end does, on a folder and on MinIO."""

import hashlib
import pickle
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from assay.errors import ChangedError, NotFoundError, StorageError, UsageError
from assay.storage.backends.base import path_under
from assay.storage.backends.locations import open_backend
from assay.storage.backends.payload import Payload
from assay.storage.backends.s3 import backend as s3
from assay.storage.backends.s3 import upload as s3_upload

MIB = 1 << 20
ESCAPING_KEYS = ["../x", "a/../../x", "/etc/x", "a//b", "a/./b", "a/", "", "a\0b"]


def keys(backend, prefix=""):
    return [entry.key for entry in backend.list(prefix)]


def test_the_start_of_a_file_is_read_alone(backend):
    backend.create("a", b"0123456789")
    assert (backend.read_start("a", 4), backend.read_start("a", 99)) == (b"0123", b"0123456789")
    assert (backend.read_part("a", 3, 2), backend.read_part("a", 8, 5)) == (b"34", b"89")
    with pytest.raises(NotFoundError):
        backend.read_start("b", 4)


@pytest.fixture(params=[1000, 11 * MIB], ids=["small", "multipart"])
def content(request, monkeypatch):
    monkeypatch.setattr(s3_upload, "PART_SIZE", 5 * MIB)
    return random.Random(1).randbytes(request.param)


def test_a_check_leaves_nothing_behind(backend):
    backend.check(write=True)
    backend.check(write=False)
    assert keys(backend) == []


@pytest.mark.parametrize("as_file", [False, True], ids=["bytes", "file"])
def test_what_is_created_is_read_back(backend, content, as_file, tmp_path):
    (tmp_path / "source").write_bytes(content)
    assert backend.create("a/b/c", tmp_path / "source" if as_file else content)
    assert backend.read("a/b/c") == content
    entry = backend.stat("a/b/c")
    assert (entry.key, entry.size) == ("a/b/c", len(content))
    assert list(backend.list()) == [entry]
    backend.download(entry, tmp_path / "new" / "copy")
    assert (tmp_path / "new" / "copy").read_bytes() == content


def test_an_empty_file_is_a_file(backend, tmp_path):
    assert backend.create("empty", b"")
    (entry,) = backend.list()
    backend.download(entry, tmp_path / "copy")
    assert (entry.size, backend.read("empty"), (tmp_path / "copy").read_bytes()) == (0, b"", b"")


def test_create_never_overwrites(backend, content):
    assert backend.create("key", b"first")
    assert not backend.create("key", content)
    assert backend.read("key") == b"first"


def test_replace_overwrites_only_with_the_promised_bytes(backend, content):
    backend.create("a/b", b"damaged")
    with pytest.raises(ChangedError):
        backend.replace("a/b", content, digest="sha256:" + "0" * 64)
    assert backend.read("a/b") == b"damaged"
    backend.replace("a/b", content, digest="sha256:" + hashlib.sha256(content).hexdigest())
    assert (keys(backend), backend.read("a/b") == content) == (["a/b"], True)


def test_create_loses_to_a_writer_that_arrives_while_it_sends(backend, content, place, monkeypatch):
    chunks = Payload.chunks

    def overtaken(self, length):
        yield from chunks(self, length)
        place("key", b"rival")

    monkeypatch.setattr(Payload, "chunks", overtaken)
    assert not backend.create("key", content)
    assert backend.read("key") == b"rival"


def test_one_of_eight_racing_writers_wins(backend):
    start = threading.Barrier(8)

    def write(number):
        start.wait()
        return backend.create("new/key", bytes([number]) * 50_000)

    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(write, range(8)))
    assert won.count(True) == 1
    assert backend.read("new/key") == bytes([won.index(True)]) * 50_000
    assert keys(backend) == ["new/key"]


def test_bytes_that_lack_the_promised_digest_are_not_stored(backend, content):
    with pytest.raises(ChangedError):
        backend.create("key", content, digest="sha256:" + "0" * 64)
    assert keys(backend) == []
    assert backend.create("key", content, digest="sha256:" + hashlib.sha256(content).hexdigest())


@pytest.mark.parametrize("change", [lambda data: data + b"more", lambda data: data[:10]], ids=["grow", "cut"])
def test_a_file_that_changes_while_it_is_sent_is_not_stored(backend, content, change, tmp_path, monkeypatch):
    source, chunks = tmp_path / "source", Payload.chunks
    source.write_bytes(content)

    def disturbed(self, length):
        for chunk in chunks(self, length):
            source.write_bytes(change(content))
            yield chunk

    monkeypatch.setattr(Payload, "chunks", disturbed)
    with pytest.raises(ChangedError, match="source changed"):
        backend.create("key", source)
    assert keys(backend) == []


def test_a_missing_source_file_is_named(backend, tmp_path):
    with pytest.raises(NotFoundError, match="nowhere does not exist"):
        backend.create("key", tmp_path / "nowhere")


@pytest.mark.parametrize("key", ["absent", "folder", "folder/absent", "folder/file/below"])
def test_what_is_not_a_file_is_not_found(backend, place, key):
    place("folder/file", b"x")
    assert backend.stat(key) is None
    with pytest.raises(NotFoundError, match=key):
        backend.read(key)


def test_a_listing_is_whole_and_in_order_across_pages(backend, place, monkeypatch):
    monkeypatch.setattr(s3, "PAGE_SIZE", 2)
    names = ["B", "a-b", "a.b/c", "a/b", "a/c/d", "a0", "z"]
    for name in reversed(names):
        place(name, b"x")
    assert keys(backend) == names


@pytest.mark.parametrize("prefix", ["models", "models/"])
def test_a_prefix_is_a_folder(backend, place, prefix):
    for key in ["models/a", "models/deep/b", "models-old/c", "models.txt"]:
        place(key, b"x")
    assert keys(backend, prefix) == ["models/a", "models/deep/b"]
    assert keys(open_backend(f"{backend.location}/{prefix}")) == ["a", "deep/b"]
    assert keys(backend, "mod") == keys(backend, "models.txt") == []


def test_odd_names_are_kept_exactly(backend, place, tmp_path):
    names = ["a b", "a+b", "a%20b", "a%2Fb", "a?x=1&y#z", "模型/größe.onnx", "..a/b..", ".hidden", "<a>'\""]
    for name in names:
        place(name, name.encode())
    assert keys(backend) == sorted(names)
    for entry in backend.list():
        backend.download(entry, path_under(tmp_path / "out", entry.key))
        assert (tmp_path / "out" / entry.key).read_bytes() == backend.read(entry.key) == entry.key.encode()
        assert backend.stat(entry.key) == entry


@pytest.mark.parametrize("key", ESCAPING_KEYS)
def test_a_key_that_is_no_plain_path_is_never_written(backend, key, tmp_path):
    with pytest.raises(StorageError, match="Rename"):
        backend.create(key, b"x")
    with pytest.raises(StorageError, match="Rename"):
        path_under(tmp_path, key)


@pytest.mark.parametrize("later", [b"other", None], ids=["replaced", "deleted"])
def test_a_download_refuses_another_version_and_spares_the_target(backend, place, later, tmp_path):
    place("key", b"old")
    entry = backend.stat("key")
    place("key", later)
    target = tmp_path / "out" / "copy"
    target.parent.mkdir()
    target.write_bytes(b"kept")
    with pytest.raises(ChangedError, match="key changed"):
        backend.download(entry, target)
    assert [path.read_bytes() for path in target.parent.iterdir()] == [b"kept"]


def test_a_download_that_cannot_be_written_names_the_target(backend, place, tmp_path):
    place("key", b"x")
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"Cannot write .*file/copy: a file stands where a folder"):
        backend.download(backend.stat("key"), tmp_path / "file" / "copy")


def test_a_pickle_holds_no_credentials_and_works_in_another_process(backend):
    backend.create("key", b"hello")
    pickled = pickle.dumps(backend)
    assert b"testkey" not in pickled
    assert b"testsecret" not in pickled
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).read('key'), 'boto3' in sys.modules)"
    child = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True, check=True)
    assert child.stdout.decode().strip() == f"b'hello' {backend.location.startswith('s3://')}"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("s3://bucket", "s3://bucket"),
        ("s3://bucket/", "s3://bucket"),
        ("S3://bucket//A b/c%20d//", "s3://bucket/A b/c%20d"),
        ("models/", "{here}/models"),
        ("./a/../models", "{here}/models"),
        ("~/models", "{here}/home/models"),
        ("~no such user", "{here}/~no such user"),
        ("file://{here}/my%20models", "{here}/my models"),
    ],
)
def test_locations_are_normalised(given, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert open_backend(given.format(here=tmp_path)).location == expected.format(here=tmp_path)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("", "empty"),
        ("gs://bucket/x", "cannot open gs://"),
        ("https://me:hunter2@127.0.0.1/bucket", "cannot open https://"),
        ("s3:/bucket", "mistyped"),
        ("s3//bucket", "mistyped"),
        (" s3://bucket", "mistyped"),
        ("s3://", "bucket name"),
        ("s3://my bucket/x", "bucket name"),
        ("s3://me:hunter2@bucket/x", "bucket name"),
        ("a\0b", "null character"),
    ],
)
def test_a_bad_location_is_refused_without_its_password(given, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        open_backend(given)
    assert "hunter2" not in str(raised.value)
