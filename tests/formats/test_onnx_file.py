import contextlib
import gzip

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from assay.errors import InvalidModelError
from assay.formats.onnx_file import open_model
from tests.fleets import model, save_with_data, write

WEIGHT = np.arange(100 * 100, dtype=np.float32).reshape(100, 100)
MATMUL = "(float[N,100] x) => (float[N,100] y) { y = MatMul(x, w) }"
WHOLE = model(MATMUL, w=WEIGHT).SerializeToString()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def relocate(path, **entries):
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    write(path, proto)


def test_large_weights_stay_on_disk_until_they_are_asked_for(tmp_path):
    proto = model(MATMUL, w=WEIGHT)
    proto.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT
    opened = open_model(write(tmp_path / "m.onnx", proto))
    assert opened.proto.ByteSize() < 1000
    assert opened.data_files == {}
    np.testing.assert_array_equal(opened.array(opened.proto.graph.initializer[0]), WEIGHT)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (POINTER, "Git LFS pointer"),
        (b"\xef\xbb\xbf" + POINTER.replace(b"\n", b"\r\n"), "Git LFS pointer"),
        (POINTER.decode().encode("utf-16"), "Git LFS pointer"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b"<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>", "error reply"),
        (b"Entry not found", "text file"),
        (bytes(5000), "incomplete download"),
        (gzip.compress(WHOLE), "gzip"),
        (WHOLE[:20000], "truncated: it has 20,000 bytes of at least 40,"),
        (WHOLE[:2], "truncated"),
        (WHOLE[:-6], "truncated"),
        (b"\x08\x07\xff\xff\xff\xff\x7f" * 9, "corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, cause):
    with pytest.raises(InvalidModelError, match=cause):
        open_model(write(tmp_path / "m.onnx", content))


@given(st.lists(st.tuples(st.integers(0, 120), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_file_opens_or_is_refused_with_a_message(tmp_path_factory, changes):
    damaged = bytearray(WHOLE)
    for position, byte in changes:
        damaged[position - 60] = byte
    with contextlib.suppress(InvalidModelError):
        assert open_model(write(tmp_path_factory.getbasetemp() / "damaged.onnx", bytes(damaged))).proto.graph


def test_a_file_beyond_protobufs_limit_is_refused_unread(tmp_path):
    with write(tmp_path / "m.onnx", WHOLE).open("r+b") as file:
        file.truncate(2**31)
    with pytest.raises(InvalidModelError, match="at most 2 GiB"):
        open_model(tmp_path / "m.onnx")


def test_graphs_nested_beyond_the_limit_are_refused(tmp_path):
    proto = model()
    graph = proto.graph
    for _ in range(60):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    with pytest.raises(InvalidModelError, match="nests"):
        open_model(write(tmp_path / "m.onnx", proto))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "is missing"), (b"abc\0", "4 bytes and the model needs 40,000"), (POINTER, "LFS")],
)
def test_bad_external_data_is_named(tmp_path, content, cause):
    path = save_with_data(tmp_path, model(MATMUL, w=WEIGHT))
    (tmp_path / "weights/all.bin").unlink()
    if content:
        write(tmp_path / "weights/all.bin", content)
    with pytest.raises(InvalidModelError, match=f"weights/all.bin .*{cause}"):
        open_model(path)


@pytest.mark.parametrize(
    "location", ["../all.bin", "a/../../all.bin", "..\\all.bin", "C:/all.bin", "{root}/all.bin"]
)
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    path = save_with_data(tmp_path / "m", model(MATMUL, w=WEIGHT))
    write(tmp_path / "all.bin", WEIGHT.tobytes())
    relocate(path, location=location.format(root=tmp_path))
    with pytest.raises(InvalidModelError, match="outside the model's folder"):
        open_model(path)


def test_a_link_out_of_the_folder_is_refused(tmp_path):
    path = save_with_data(tmp_path / "m", model(MATMUL, w=WEIGHT), "data")
    (tmp_path / "m/data").rename(tmp_path / "elsewhere")
    (tmp_path / "m/data").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InvalidModelError, match="link to outside"):
        open_model(path)


def test_a_path_that_steps_back_from_a_linked_folder_is_refused(tmp_path):
    path = save_with_data(tmp_path / "m", model(MATMUL, w=WEIGHT), "data")
    (write(tmp_path / "elsewhere/data", WEIGHT.tobytes()).parent / "inner").mkdir()
    (tmp_path / "m/link").symlink_to(tmp_path / "elsewhere/inner")
    relocate(path, location="link/../data")
    with pytest.raises(InvalidModelError, match="outside the model's folder"):
        open_model(path)


def test_a_negative_offset_is_refused(tmp_path):
    path = save_with_data(tmp_path, model(MATMUL, w=WEIGHT))
    relocate(path, offset="-4")
    with pytest.raises(InvalidModelError, match="not a whole number"):
        open_model(path)
