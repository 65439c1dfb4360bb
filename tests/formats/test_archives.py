import io
import tarfile
import zipfile
from pathlib import Path

import pytest

from assay.errors import InvalidModelError
from assay.formats import archives
from tests.fleets import files_of, tar_gz, write

MODEL = {"m/model.onnx": bytes(range(256)) * 40}


def zip_of(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def unpack(tmp_path, content):
    archives.unpack(write(tmp_path / "a.zip", content), tmp_path / "out", lambda name: name.endswith(".onnx"))
    return files_of(tmp_path / "out")


@pytest.mark.parametrize("pack", [tar_gz, zip_of])
def test_an_archive_unpacks_whatever_its_name_says(tmp_path, pack):
    assert unpack(tmp_path, pack(MODEL)) == MODEL


def test_backslashes_from_windows_are_folders(tmp_path):
    assert unpack(tmp_path, zip_of({"m\\model.onnx": b"1"})) == {"m/model.onnx": b"1"}


def test_an_archive_with_no_model_is_left_packed_and_unjudged(tmp_path):
    assert unpack(tmp_path, tar_gz({"../notes.txt": b"1"})) == {}


def test_a_link_inside_the_archive_gives_the_file(tmp_path):
    content = tar_gz({"snapshot/model.onnx": Path("../blobs/1"), "blobs/1": b"weights"})
    assert unpack(tmp_path, content)["snapshot/model.onnx"] == b"weights"


def test_an_archive_in_an_archive_is_a_folder(tmp_path):
    assert list(unpack(tmp_path, zip_of({"inner.tar.gz": tar_gz(MODEL)}))) == ["inner.tar.gz/m/model.onnx"]


@pytest.mark.parametrize("pack", [tar_gz, zip_of])
@pytest.mark.parametrize("name", ["../escaped", "m/../../escaped", "..\\escaped", "{root}/escaped"])
def test_a_member_that_leaves_is_refused(tmp_path, pack, name):
    with pytest.raises(InvalidModelError, match="leads outside"):
        unpack(tmp_path, pack({**MODEL, name.format(root=tmp_path): b"1"}))
    assert not (tmp_path / "escaped").exists()


def test_nothing_is_written_through_a_link(tmp_path):
    with pytest.raises(InvalidModelError, match="leads outside"):
        unpack(tmp_path, tar_gz({**MODEL, "door": tmp_path, "door/escaped": b"1"}))
    assert not (tmp_path / "escaped").exists()


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position:][1:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tar_gz(MODEL)[:200], "truncated or corrupt"),
        (flipped(tar_gz(MODEL), -6), "truncated or corrupt"),
        (zip_of(MODEL)[:-30], "truncated or corrupt"),
        (b"<html>Not found</html>", "web page"),
        (tar_gz({**MODEL, "m": b"1"}), "both a file and a folder"),
        (zip_of({"1.zip": zip_of({"2.zip": zip_of({"3.zip": zip_of(MODEL)})})}), "deeper than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_named(tmp_path, content, cause):
    with pytest.raises(InvalidModelError, match=rf"a\.zip is not usable.*{cause}"):
        unpack(tmp_path, content)


def test_a_member_too_large_is_refused_from_its_header(tmp_path):
    header = tarfile.TarInfo("model.onnx")
    header.size = 2**40
    with pytest.raises(InvalidModelError, match="unpacks to more than the limit"):
        unpack(tmp_path, header.tobuf())
    assert files_of(tmp_path / "out") == {}
