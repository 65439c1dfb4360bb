import hashlib

import numpy as np
import pytest
from safetensors.numpy import save_file

from assay.errors import InvalidModelError, MissingValueError
from assay.formats.private_values import PrivateValues

TABLE = np.array([[1, 2], [3, 4]], np.int32)


@pytest.fixture
def values(tmp_path):
    np.save(tmp_path / "one.npy", np.asfortranarray(TABLE))
    np.save(tmp_path / "words.npy", np.array(["a", "é"]))
    np.save(tmp_path / "large.npy", np.arange(200_000))
    np.savez(tmp_path / "many.npz", **{"layer.0.w": TABLE})
    save_file({"layer.1.w": -TABLE}, tmp_path / "many.safetensors")
    return PrivateValues(tmp_path)


def test_a_binding_splits_at_its_first_dot(values):
    assert (
        values.find("one").value().tolist()
        == values.find("many.layer.0.w").value().tolist()
        == [[1, 2], [3, 4]]
    )
    assert values.find("many.layer.1.w").value().tolist() == [[-1, -2], [-3, -4]]
    assert values.find("words").value().tolist() == ["a", "é"]
    assert values.find("large").value()[-1] == 199_999


@pytest.mark.parametrize(
    ("binding", "cause"),
    [
        ("two", "no private/two.npy"),
        ("one.key", "no private/one.safetensors or private/one.npz"),
        ("many.other", "no tensor 'other' in private/many.safetensors or private/many.npz"),
    ],
)
def test_a_missing_value_says_where_it_belongs(values, binding, cause):
    with pytest.raises(MissingValueError, match=cause):
        values.find(binding)


def test_no_value_lies_outside_the_folder(values, tmp_path):
    with pytest.raises(MissingValueError):
        PrivateValues(None).find("one")
    with pytest.raises(MissingValueError):
        PrivateValues(tmp_path.parent).find(f"{tmp_path.name}/one")


def test_a_stated_digest_is_that_of_the_file_or_of_the_value(values, tmp_path):
    for data in ((tmp_path / "many.safetensors").read_bytes(), (-TABLE).tobytes()):
        assert values.find("many.layer.1.w", f"sha256:{hashlib.sha256(data).hexdigest()}").shape == (2, 2)
    with pytest.raises(InvalidModelError, match="does not have the digest"):
        values.find("many.layer.1.w", "sha256:" + "0" * 64)


@pytest.mark.parametrize(
    ("file", "write", "cause"),
    [
        ("bad.npy", lambda path: np.save(path, np.array([{}], object)), "pickled"),
        ("bad.npy", lambda path: np.save(path, np.zeros(1, "datetime64[s]")), "which ONNX lacks"),
        ("bad.npy", lambda path: path.write_bytes(b"\x93NUMPY\x01"), "corrupt"),
        ("bad.npz", lambda path: path.write_bytes(b"PK\x03\x04"), "not an npz file"),
        ("bad.npz", lambda path: path.write_bytes(b"<html>"), "web page"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(values, file, write, cause, tmp_path):
    write(tmp_path / file)
    with pytest.raises(InvalidModelError, match=f"private/{file}.*{cause}"):
        values.find("bad" if file.endswith("npy") else "bad.key")
