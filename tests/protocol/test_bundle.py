"""Bundles on disk."""

import base64

import pytest

from assay.errors import InvalidModelError, StorageError, UsageError
from assay.protocol.bundle import Bundle, read_bundle, write_bundle
from assay.protocol.findings import DocumentError
from assay.protocol.workload import load_workload
from assay.rules.check import check, check_bundle
from tests.rules.builders import as_text, black_box_request, bytes_file, graph_request, with_bytes


@pytest.fixture
def bundle():
    return with_bytes(graph_request() | {"note": "caf\u00e9 " * 40}, "log.txt", b"abc", "evidence")


def test_a_written_bundle_reads_back_from_its_folder_or_its_request_file(bundle, tmp_path):
    write_bundle(bundle, tmp_path)
    for path in (tmp_path, tmp_path / "workload.json"):
        assert read_bundle(path) == Bundle(bundle.request, {"log.txt": tmp_path / "objects/log.txt"})
        assert check(path) == check_bundle(bundle)
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["log.txt", "objects", "workload.json"]


def test_a_bundle_can_be_written_over_itself(bundle, tmp_path):
    write_bundle(bundle, tmp_path)
    write_bundle(read_bundle(tmp_path), tmp_path)
    assert (tmp_path / "objects/log.txt").read_bytes() == b"abc"


def test_one_file_can_wrap_the_request_and_its_objects(bundle, tmp_path):
    path = tmp_path / "wrapped.json"
    path.write_bytes(
        as_text({"request": bundle.request, "objects": {"log.txt": base64.b64encode(b"abc").decode()}})
    )
    assert read_bundle(path) == bundle


def test_pointers_start_at_the_request_when_it_is_wrapped(tmp_path):
    path = tmp_path / "wrapped.json"
    path.write_bytes(b'{"request": {"name": NaN}}')
    assert [finding.pointer for finding in check(path).findings] == ["/name"]


def test_stray_and_private_files_are_no_objects(bundle, tmp_path):
    write_bundle(bundle, tmp_path)
    (tmp_path / "objects/stray").write_text("left behind")
    (tmp_path / "private").mkdir()
    (tmp_path / "private/w.npy").write_text("not even an array")
    found = read_bundle(tmp_path)
    assert (list(found.objects), found.private) == (["log.txt"], tmp_path / "private")
    assert check(tmp_path).valid


def test_a_file_name_cannot_lead_out_of_the_objects_folder(tmp_path):
    (tmp_path / "objects").mkdir()
    (tmp_path / "outside").write_bytes(b"abc")
    request = black_box_request() | {"files": {"../outside": bytes_file(b"abc")}}
    (tmp_path / "workload.json").write_bytes(as_text(request))
    assert read_bundle(tmp_path).objects == {}
    with pytest.raises(InvalidModelError, match="plain name"):
        write_bundle(Bundle(request, {"../outside": b"other"}), tmp_path)
    assert (tmp_path / "outside").read_bytes() == b"abc"


@pytest.mark.parametrize(("name", "cause"), [("absent", "does not exist"), (".", "holds no workload.json")])
def test_a_path_with_no_request_is_a_usage_error(tmp_path, name, cause):
    with pytest.raises(UsageError, match=cause):
        check(tmp_path / name)


def test_a_folder_that_cannot_be_made_is_a_storage_error(bundle, tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(StorageError, match="cannot be written"):
        write_bundle(bundle, tmp_path / "taken")


def test_loading_refuses_changed_bytes(bundle):
    with pytest.raises(DocumentError, match="FILE_DIGEST_MISMATCH"):
        load_workload(Bundle(bundle.request, {"log.txt": b"abd"}))


def test_a_stored_file_is_read_through_the_lookup(tmp_path):
    (tmp_path / "blob").write_bytes(b"abcdef")
    file = bytes_file(b"abcdef", "sample", location={"kind": "stored"})
    bundle = Bundle(black_box_request() | {"files": {"data": file}})
    assert load_workload(bundle).files["data"].read() is None
    assert load_workload(bundle, {file["digest"]: tmp_path / "blob"}.get).files["data"].read(2, 3) == b"cde"
