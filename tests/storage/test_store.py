import json
import pickle

import pytest

from assay.errors import ChangedError, DamagedError, NotFoundError, StorageError, UsageError
from assay.storage.backends.payload import Payload
from assay.storage.store import Store, blob_key

# The SHA-256 of "abc", from FIPS 180-2.
ABC_HEX = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
ABC, ABC_KEY = f"sha256:{ABC_HEX}", f"blobs/sha256/{ABC_HEX}"


@pytest.fixture
def store(location):
    return Store.open(location)


def test_a_new_store_holds_its_marker_alone(location):
    store = Store.open(f"{location}/new/store/")
    assert store.location == f"{location}/new/store"
    assert [entry.key for entry in store.backend.list()] == ["format.json"]
    assert json.loads(store.backend.read("format.json")) == {"format": 2}


@pytest.mark.parametrize("create", [True, False])
def test_opening_again_changes_nothing(store, create):
    before = list(store.backend.list())
    assert list(Store.open(store.location, create=create).backend.list()) == before


def test_without_create_a_store_must_exist(location, backend):
    with pytest.raises(NotFoundError, match="not an Assay store"):
        Store.open(location, create=False)
    assert list(backend.list()) == []


@pytest.mark.parametrize("create", [True, False])
def test_a_newer_format_is_refused(location, place, create):
    place("format.json", b'{"format": 3, "news": []}')
    with pytest.raises(StorageError, match=r"has format 3.*Upgrade Assay"):
        Store.open(location, create=create)


@pytest.mark.parametrize(
    "marker",
    [
        b"",
        b'{"form',
        b"\xff\xfe\xfd",
        b"[1]",
        b"{}",
        b'{"format": "1"}',
        b'{"format": true}',
        b'{"format": 0}',
    ],
)
def test_a_damaged_marker_is_refused_and_left_alone(location, backend, place, marker):
    place("format.json", marker)
    with pytest.raises(StorageError, match=r"format\.json is damaged"):
        Store.open(location)
    assert backend.read("format.json") == marker


def test_a_marker_saved_by_an_editor_is_read(location, place):
    place("format.json", b'\xef\xbb\xbf{\r\n"format": 1\r\n}\r\n')
    assert Store.open(location, create=False).location == location


@pytest.mark.parametrize("as_file", [False, True], ids=["bytes", "file"])
def test_a_blob_is_named_by_its_digest(store, as_file, tmp_path):
    (tmp_path / "source").write_bytes(b"abc")
    assert not store.has_blob(ABC)
    assert store.put_blob(tmp_path / "source" if as_file else b"abc") == ABC
    assert store.has_blob(ABC)
    assert store.read_blob(ABC) == store.backend.read(ABC_KEY) == b"abc"


def test_a_blob_that_is_there_is_not_sent_again(store, monkeypatch):
    store.put_blob(b"abc")
    monkeypatch.setattr(store.backend, "create", lambda *_, **__: pytest.fail("sent again"))
    assert store.put_blob(b"abc") == ABC


def test_a_file_that_changes_after_it_was_hashed_is_not_stored(store, tmp_path, monkeypatch):
    source, create = tmp_path / "source", store.backend.create
    source.write_bytes(b"abc")

    def create_late(*arguments, **options):
        source.write_bytes(b"abd")
        return create(*arguments, **options)

    monkeypatch.setattr(store.backend, "create", create_late)
    with pytest.raises(ChangedError):
        store.put_blob(source)
    assert list(store.backend.list("blobs")) == []


def test_a_damaged_blob_is_never_returned(store, place):
    place(ABC_KEY, b"abd")
    with pytest.raises(StorageError, match=f"{ABC_KEY} is damaged"):
        store.read_blob(ABC)


@pytest.mark.parametrize(("damaged", "reread"), [(b"a", False), (b"abd", True)])
def test_a_damaged_blob_is_healed_by_its_right_bytes(store, place, damaged, reread):
    place(ABC_KEY, damaged)
    assert store.read_blob(store.put_blob(b"abc", reread=reread)) == b"abc"


def test_a_missing_blob_is_not_found(store):
    with pytest.raises(NotFoundError, match=ABC_HEX):
        store.read_blob(ABC)


@pytest.mark.parametrize("digest", [ABC_HEX, ABC.upper(), ABC[:-1], ABC + "\n", "sha256:../../format.json"])
def test_a_malformed_digest_is_refused(digest, tmp_path):
    with pytest.raises(UsageError, match="not a digest"):
        Store.open(tmp_path).read_blob(digest)


def test_a_store_pickles_as_little_more_than_its_location(store):
    store.put_blob(b"abc")
    pickled = pickle.dumps(store)
    assert len(pickled) < len(store.location) + 200
    assert pickle.loads(pickled).read_blob(ABC) == b"abc"


@pytest.mark.parametrize("mostly_new", [False, True])
def test_a_batch_stores_new_blobs_and_heals_cut_ones(store, place, mostly_new):
    contents = [b"there", b"cut short", b"new"]
    for data in contents[:2]:
        digest = store.put_blob(data)
    place(blob_key(digest), b"cut")
    with store.batch(mostly_new=mostly_new) as batch:
        digests = [*map(batch.add, contents)]
    assert [*map(store.read_blob, digests)] == contents


def test_an_opened_blob_is_verified_too(store, place):
    with store.open_blob(digest := store.put_blob(b"whole")) as file:
        assert file.read() == b"whole"
    place(blob_key(digest), b"wrong")
    with pytest.raises(DamagedError), store.open_blob(digest):
        pass


def saved(store, folder):
    store.save_blob(ABC, folder / "copy")
    return (folder / "copy").read_bytes()


READINGS = {
    "blob_file": lambda store, folder: store.blob_file(ABC, folder).read_bytes() == b"abc",
    "save_blob": lambda store, folder: saved(store, folder) == b"abc",
    "is_whole": lambda store, _: store.is_whole(store.backend.stat(ABC_KEY)),
    "put_blob": lambda store, _: store.put_blob(b"abc", reread=True) == ABC,
}


@pytest.mark.parametrize("reading", READINGS)
def test_a_blob_is_read_while_its_writer_removes_the_temporary_name(tmp_path, monkeypatch, reading):
    """That moves the blob's change time, though its bytes stay as they are."""
    store = Store.open(tmp_path / "store")
    blob, temporary = store.backend.local_path(blob_key(store.put_blob(b"abc"))), tmp_path / "temporary"
    temporary.hardlink_to(blob)
    chunks, linked = Payload.chunks, blob.stat().st_ctime_ns

    def chunks_after_removal(payload, length):
        while payload.path == blob and blob.stat().st_ctime_ns == linked:  # The clock moves in steps.
            temporary.unlink(missing_ok=True)
            blob.chmod(blob.stat().st_mode)
        return chunks(payload, length)

    monkeypatch.setattr(Payload, "chunks", chunks_after_removal)
    assert READINGS[reading](store, tmp_path)


@pytest.mark.parametrize("reading", READINGS)
def test_a_blob_that_another_writer_heals_after_it_was_looked_up_is_read(
    store, place, tmp_path, monkeypatch, reading
):
    place(ABC_KEY, b"abd")
    stat = store.backend.stat

    def stat_and_heal(key):
        entry = stat(key)
        monkeypatch.setattr(store.backend, "stat", stat)
        store.backend.replace(ABC_KEY, b"abc")
        return entry

    monkeypatch.setattr(store.backend, "stat", stat_and_heal)
    assert READINGS[reading](store, tmp_path)


def test_a_blob_that_is_removed_after_it_was_listed_is_not_found(store, place):
    entry = store.backend.stat(blob_key(store.put_blob(b"abc")))
    place(ABC_KEY, None)
    with pytest.raises(NotFoundError, match="does not exist"):
        store.is_whole(entry)
