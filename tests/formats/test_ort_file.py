import numpy as np
import pytest

from assay.errors import InvalidModelError
from assay.formats.onnx_file import open_model
from assay.formats.ort_file import read_ort
from assay.formats.values import describe_type
from assay.runtime.models.ort import OrtFile
from assay.runtime.target import Target
from tests.fleets import model, save_ort, write

PORTS = """(float[batch,3,?] x, int64 n, seq(float[2]) s, float[1] w)
    => (float[batch,3,?] y, int64 m, seq(float[2]) t) { y = Add(x, w) m = Neg(n) t = Identity(s) }"""
BRANCHES = """(bool c, float[2] x) => (float16[2] y) { y = If(c) <
    then_branch = a () => (float16[2] p) { r = RandomNormalLike(x) p = Cast<to=10>(r) },
    else_branch = b () => (float16[2] q) { q = Cast<to=10>(x) }> }"""


def test_the_ports_are_those_of_the_model_without_its_weights(tmp_path):
    graph = read_ort(save_ort(tmp_path / "m.ort", model(PORTS, w=np.float32([2])))).ports.proto.graph
    assert {port.name: describe_type(port.type) for port in graph.input} == {
        "x": "float[batch,3,?]",
        "n": "int64[]",
        "s": "seq(float[2])",
    }
    assert ([port.name for port in graph.output], len(graph.node)) == (["y", "m", "t"], 0)


def test_random_and_narrow_operators_show_at_any_depth(tmp_path):
    opened = OrtFile(save_ort(tmp_path / "m.ort", model(BRANCHES)), Target())
    assert (opened.random_operators, opened.precision) == (["RandomNormalLike"], {"16-bit"})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "truncated or corrupt"),
        (lambda data: data[:8] + b"\xff" * 500, "truncated or corrupt"),
        (lambda data: model().SerializeToString(), r"name it \*\.onnx"),
    ],
)
def test_a_bad_file_is_invalid_with_its_cause(tmp_path, spoil, cause):
    path = save_ort(tmp_path / "m.ort")
    with pytest.raises(InvalidModelError, match=cause):
        read_ort(write(path, spoil(path.read_bytes())))


def test_work_that_needs_a_graph_says_why_it_has_none(tmp_path):
    with pytest.raises(InvalidModelError, match="ONNX Runtime's own format"):
        open_model(save_ort(tmp_path / "m.ort"))
