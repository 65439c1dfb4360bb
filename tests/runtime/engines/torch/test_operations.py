"""Public operations, arguments, values and types, against numpy."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from assay.errors import InvalidModelError, MissingValueError, RunError, UnsupportedModelError
from tests.rules.builders import external_tensor, tensor
from tests.runtime.engines.torch.graphs import X, call, compiled, run

pytestmark = pytest.mark.usefixtures("torch")

F = "torch.nn.functional"
OPERATIONS = [
    (call("torch.sub", other=1, input="x", alpha=0.5), X - 0.5),
    (call("torch.cat", tensors={"tensors": ["x", "x"]}, dim=-1), np.hstack([X, X])),
    (call("torch.clamp", input="x", min=None, max=1), np.minimum(X, 1)),
    (call("torch.sum", input="x", dim=[0], dtype={"dtype": "float64"}), X.sum(0, np.float64)),
    (call("torch.einsum", operands={"tensors": ["x", "x"]}, equation={"value": "ij,kj->ik"}), X @ X.T),
    (call("torch.block_diag", tensors={"tensors": ["x", "x"]}), np.kron(np.eye(2, dtype="f"), X)),
    (call("torch.arange", end=3, device={"value": "cuda"}), np.arange(3)),
    (call("torch.tensor", data=[[1, 2]]), np.array([[1, 2]])),
    (call("torch.empty", size=[64]), np.zeros(64, "f")),
    (call("torch.Tensor.view", self="x", shape=[2, -1]), X.reshape(2, 6)),
    (call("torch.Tensor.permute", input="x", dims=[1, 0]), X.T),
    (call("torch.Tensor.expand", self="x", size=[2, 3, 4]), np.stack([X, X])),
    (call("torch.Tensor.repeat", self="x", repeats=[1, 2]), np.tile(X, 2)),
    (call("torch.Tensor.to", self="x", dtype={"dtype": "int32"}), X.astype(np.int32)),
    (call("torch.Tensor.double", self="x"), X.astype(np.float64)),
    (call(f"{F}.pad", input="x", pad=[1, 0]), np.pad(X, [(0, 0), (1, 0)])),
    (call(f"{F}.normalize", input="x"), X / np.linalg.norm(X, axis=1, keepdims=True)),
    (call("torch.linalg.vector_norm", x="x"), np.linalg.norm(X)),
    (call("torch.special.expit", input="x"), 1 / (1 + np.exp(-X))),
    (call("torch.fft.ihfft", input="x"), np.fft.ihfft(X)),
    (call("torch.ops.aten.slice.Tensor", self="x", dim=1, start=1, end=3), X[:, 1:3]),
    (call("torch.ops.aten.relu", self="x"), np.maximum(X, 0)),
]


@pytest.mark.parametrize(
    ("step", "expected"), OPERATIONS, ids=[step[0]["callable"] for step, _ in OPERATIONS]
)
def test_an_operation_takes_its_arguments_by_name(step, expected):
    assert_allclose(run([step])["y"], expected, atol=1e-5, strict=True)


def test_a_size_names_the_dimensions_of_each_call():
    steps = [
        call("torch.reshape", input="x", shape={"size": ["S", -1, "B"]}),
        call("torch.nonzero", "found", input="x"),
        call("torch.arange", "z", start={"size": "Stated"}, end={"size": "Found"}),
    ]
    graph = compiled(steps, {"x": "float[B,S]"}, "y z", types={"found": "int64[Found,2]"})
    for x in (X, X[:2, :3]):
        result = graph({"x": x}, {"Stated": 2})
        assert_array_equal(result["y"], x.reshape(x.shape[1], 1, x.shape[0]), strict=True)
        assert_array_equal(result["z"], np.arange(2, np.count_nonzero(x)))
    with pytest.raises(MissingValueError, match="dimension Stated"):
        graph({"x": X})


def test_a_tuple_maps_to_the_outputs_in_order():
    steps = [call("torch.max", ["", "at"], input="x", dim=0), call("torch.unbind", "a b", input="x")]
    result = run(steps, outputs="at a b")
    assert_array_equal(result["at"], X.argmax(0))
    assert_array_equal([result["a"], result["b"]], X[:2])


@pytest.mark.parametrize(
    "writes",
    [
        lambda name: call("torch.Tensor.clamp_", self=name, min=0),
        lambda name: call(f"{F}.relu", input=name, inplace=True),
        lambda name: call("torch.clamp", input=name, min=0, out=name),
    ],
)
@pytest.mark.parametrize("name", ["x", "view"])
def test_an_operation_in_place_changes_only_its_own_result(writes, name):
    x = X.copy()
    steps = [call("torch.Tensor.view", "view", self="x", size=[3, 4]), writes(name)]
    result = run(steps, {"x": x}, "y view x")
    assert_array_equal(result["y"], np.maximum(X, 0))
    assert_array_equal([x, result["view"], result["x"]], [X, X, X])
    assert not np.shares_memory(result["x"], x)


@pytest.mark.parametrize("x", [np.asfortranarray(X), X[::-1], X[:0], np.array(2.0, "f")])
def test_a_feed_may_have_any_layout(x):
    graph = compiled([call("torch.Tensor.view", self="x", size=[-1])], {"x": {"elem": "float"}})
    assert_array_equal(graph({"x": x})["y"], x.reshape(-1))


@pytest.mark.parametrize(
    "name",
    ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"],
)
@pytest.mark.parametrize("numbers", [0.5, [[0.25, 1], [2, 8]]])
def test_types_that_numpy_lacks_go_in_and_come_out(name, numbers):
    x = np.array(numbers, getattr(ml_dtypes, name))
    steps = [
        call("torch.Tensor.float", "wide", self="x"),
        call("torch.Tensor.to", self="wide", dtype={"dtype": name}),
    ]
    result = run(steps, {"x": x}, "wide y")
    assert_array_equal(result["wide"], np.array(numbers, "f"), strict=True)
    assert (result["y"].dtype, result["y"].tobytes()) == (x.dtype, x.tobytes())


@pytest.mark.parametrize("x", [np.array(["a"], object), np.zeros(2, ml_dtypes.int4)])
def test_a_type_that_torch_lacks_is_unsupported(x):
    with pytest.raises(UnsupportedModelError, match="Torch has no tensors of"):
        run([call("torch.clone", input="x")], {"x": x})


def test_constants_are_inline_external_or_sparse():
    sparse = {"values": tensor("c", "float[1]", [7]), "indices": tensor("", "int64[1]", [2]), "shape": [4]}
    parts = {
        "initializers": [
            tensor("a", "float[4]", [1, 2, 3, 4]),
            external_tensor("b", "float[4]", "w", 16, 16),
        ],
        "sparse_initializers": [sparse],
    }
    step = call("torch.Tensor.addcmul_", self="c", tensor1="a", tensor2="b")
    graph = compiled([step], {}, parts=parts, data={"w": X.tobytes()})
    for _ in range(2):
        assert_array_equal(graph({})["y"], X[1] * [1, 2, 3, 4] + [0, 0, 7, 0])


def test_a_substitute_reaches_every_reader_once():
    steps = [call("torch.mul", "h", input="x", other=3), call("torch.add", input="h", other="h")]
    result = run(steps, outputs="h y", substitute={"x": np.floor, "h": lambda h: h + 1})
    assert_array_equal(result["h"], np.floor(X) * 3 + 1)
    assert_array_equal(result["y"], (np.floor(X) * 3 + 1) * 2)


def test_random_numbers_repeat_and_leave_the_callers_generator_alone(torch):
    graph = compiled([call("torch.rand", size=[8])], {})
    first = graph({})["y"]
    torch.rand(1)
    before = torch.get_rng_state()
    assert_array_equal(graph({})["y"], first)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("name", ["h", "y"])
@pytest.mark.parametrize("stated", ["double[4,3]", "float[4]", "float[4,4]", "float[B,?]", {"elem": "int8"}])
def test_a_value_must_have_its_declared_type(name, stated):
    steps = [call("torch.t", "h", input="x"), call("torch.neg", input="h")]
    with pytest.raises(InvalidModelError, match=rf'"{name}" is float\[4,3\], and the graph declares'):
        compiled(steps, {"x": "float[B,4]"}, types={name: stated})({"x": X})


@pytest.mark.parametrize(
    ("step", "error", "says"),
    [
        (call("torch.neg", input="x", colour=1), InvalidModelError, "keyword argument 'colour'"),
        (call("torch.neg"), InvalidModelError, "missing 1 required"),
        (call("torch.neg", input=1), InvalidModelError, "must be Tensor, not int"),
        (call("torch.Tensor.neg"), InvalidModelError, "do not fit"),
        (call("torch.sum", input="x", dtype={"dtype": "pi"}), InvalidModelError, 'no dtype "pi"'),
        (call("torch.neg", "y z", input="x"), InvalidModelError, "1 result, and the node lists 2"),
        (call("torch.Tensor.type", self="x"), InvalidModelError, "type str, and no tensor"),
        (call("torch.bitwise_not", input="x"), UnsupportedModelError, "not implemented for 'Float'"),
        (call("torch.mm", input="x", mat2="x"), RunError, r'node 0 \(op0\).*"x": float\[3,4\]'),
    ],
)
def test_a_faulty_call_names_its_cause(step, error, says):
    with pytest.raises(error, match=says):
        run([step])


@pytest.mark.parametrize(
    "step", [call("torch.take", input="x", index="at"), call("torch.ops.aten.softmax", self="x", dim="at")]
)
def test_no_message_quotes_an_element(step):
    with pytest.raises((RunError, InvalidModelError)) as caught:
        run([step], {"x": X, "at": np.array([98765, 98765])})
    assert "98765" not in str(caught.value)
    assert caught.value.__suppress_context__
