import io
import json

import ml_dtypes
import numpy as np
import pytest
import safetensors
from onnx import TensorProto
from safetensors.numpy import load, save

from assay.errors import InvalidModelError
from assay.formats.safetensors_file import SPARSE, StoredValue, read_safetensors, write_safetensors
from assay.formats.tensor_files import encode_value
from tests.formats.conversion_models import sparse

NUMPY_TYPES = [
    "bool",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "f2",
    "f4",
    "f8",
]
PLAIN = {name: np.array([[1, 0, 1]]).astype(name) for name in NUMPY_TYPES} | {
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), "f4"),
}


def written(values):
    write_safetensors(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def file_of(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="U8", shape=(2,), offsets=(0, 2)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def encoded(values):
    return {key: encode_value(value) for key, value in values.items()}


def test_the_reference_library_reads_what_we_write():
    assert encoded(load(written({key: StoredValue.of(array) for key, array in PLAIN.items()}))) == encoded(
        PLAIN
    )


def test_we_read_what_the_reference_library_writes():
    stored = read_safetensors(save(PLAIN, {"format": "np"}), "f")
    assert encoded({key: value.value() for key, value in stored.items()}) == encoded(PLAIN)


@pytest.mark.parametrize(
    ("dtype", "data", "expected"),
    [
        ("BF16", b"\x80\x3f\x00\xc0", [1, -2]),
        ("F8_E4M3", b"\x38\xc0", [1, -2]),
        ("F8_E5M2", b"\x3c\xc0", [1, -2]),
        ("F8_E4M3FNUZ", b"\x40\xc8", [1, -2]),
        ("F8_E5M2FNUZ", b"\x40\xc4", [1, -2]),
        ("F8_E8M0", b"\x7f\x80", [1, 2]),
        ("F4", b"\xc2", [1, -2]),
        ("F6_E2M3", b"\x08\x0c\x00", [1, -2, 0, 0]),
        ("F6_E3M2", b"\x0c\x0c\x00", [1, -2, 0, 0]),
        ("C64", np.array([1j], "c8").tobytes(), [1j]),
    ],
)
def test_the_dtypes_that_numpy_lacks_are_read(dtype, data, expected):
    file = file_of({"t": entry(dtype, [len(expected)], (0, len(data)))}, data)
    assert read_safetensors(file, "f")["t"].value().tolist() == expected


def test_what_the_format_cannot_type_survives_in_a_valid_file():
    values = {
        "words": np.array([["a", "é\0"]], object),
        "nibbles": np.array([-8, 7, 1], ml_dtypes.int4),
        "complex": np.array(1 + 2j),
        "sequence": [np.ones(2), np.ones(1)],
        "map": {"k": np.ones(1)},
        "absent": None,
    }
    file = written({key: StoredValue.of(value) for key, value in values.items()})
    assert {described["dtype"] for _, described in safetensors.deserialize(file)} == {"U8"}
    assert encoded({key: value.value() for key, value in read_safetensors(file, "f").items()}) == encoded(
        values
    )


def stored_sparse(indices):
    data = sparse("s", [5, 6], indices, [2, 2]).SerializeToString()
    return StoredValue.of_bytes(TensorProto.FLOAT, (2, 2), data, SPARSE)


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_a_sparse_value_reads_as_dense(indices):
    assert read_safetensors(written({"s": stored_sparse(indices)}), "f")["s"].value().tolist() == [
        [0, 5],
        [6, 0],
    ]


@pytest.mark.parametrize("indices", [[1, 4], [-1, 0], [1], [[0, 2], [0, 0]]])
def test_sparse_indices_that_do_not_fit_are_refused(indices):
    with pytest.raises(InvalidModelError, match="do not fit"):
        stored_sparse(indices).value()


def test_the_order_of_the_values_does_not_matter_and_each_is_aligned():
    values = {key: StoredValue.of(array) for key, array in PLAIN.items()}
    file = written(values)
    assert file == written(dict(reversed(values.items())))
    length = int.from_bytes(file[:8], "little")
    for key, described in json.loads(file[8 : 8 + length]).items():
        assert PLAIN[key].size == 0 or (8 + length + described["data_offsets"][0]) % PLAIN[key].itemsize == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
        (b"PK\x03\x04" + bytes(40), "not a safetensors file"),
        (b"\x10\0", "truncated"),
        (file_of({"t": entry()}, b"ab")[:20], "truncated"),
        (file_of({"t": entry()}, b"a"), "truncated"),
        (file_of({"t": entry()}, b"ab").replace(b"}}", b"}]"), "corrupt"),
        (file_of({"t": entry(shape=[-2])}, b"ab"), "corrupt"),
        (file_of({"t": entry(), "__metadata__": {"assay:t": "["}}, b"ab"), "corrupt"),
        (file_of({"t": entry(), "u": entry()}, b"ab"), "overlaps"),
        (file_of({"t": entry("Q4")}, b"ab"), "dtype 'Q4'"),
        (file_of({"t": entry("F32", [2**62, 2**62])}, b"ab"), "do not fit its type and shape"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(content, cause, tmp_path):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InvalidModelError, match=cause) as raised:
        read_safetensors(tmp_path / "f", "private/w.safetensors")
    assert "private/w.safetensors" in str(raised.value)
