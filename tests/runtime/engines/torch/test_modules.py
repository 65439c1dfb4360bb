"""Modules with their state, and inline source, against numpy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from assay.errors import InvalidModelError, RunError
from tests.runtime.engines.torch.graphs import X, call, compiled, module, run, source

pytestmark = pytest.mark.usefixtures("torch")

LINEAR = module("torch.nn.Linear", "weight", in_features=4, out_features=3, bias=False)
TIED = """
import torch

class Tied(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.first = self.second = torch.nn.Parameter(torch.zeros(shape))
        self.register_buffer("calls", torch.zeros(()), persistent=False)

    def forward(self, x):
        assert not self.training and not torch.is_grad_enabled()
        self.calls += 1
        return x * self.first + self.second.mul_(2) + self.calls
"""


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_module_computes_in_the_type_of_its_state(dtype):
    x, w = X.astype(dtype), X[::-1].astype(dtype)
    result = run([call(LINEAR, "y", {"weight": "w"}, input="x")], {"x": x, "w": w})
    assert_allclose(result["y"], x @ w.T, rtol=1e-6, strict=True)


def test_modules_run_in_evaluation_mode():
    buffers = {"running_mean": "mean", "running_var": "var", "num_batches_tracked": "count"}
    norm = module("torch.nn.BatchNorm1d", "", " ".join(buffers), num_features=4, eps=0.25, affine=False)
    steps = [call(norm, "h", buffers, input="x"), call(module("torch.nn.Dropout", p=0.9), input="h")]
    feeds = {"x": X, "mean": X[0], "var": X[2], "count": np.array(5)}
    assert_allclose(run(steps, feeds)["y"], (X - X[0]) / np.sqrt(X[2] + 0.25), rtol=1e-6)


def test_a_recurrent_module_gives_its_nested_results_in_order():
    generator = np.random.default_rng(0)
    w, r = (generator.uniform(-1, 1, shape).astype("f") for shape in [(8, 4), (8, 2)])
    state = {"weight_ih_l0": "w", "weight_hh_l0": "r"}
    lstm = module("torch.nn.LSTM", " ".join(state), input_size=4, hidden_size=2, bias=False)
    result = run([call(lstm, "y h c", state, input="x")], {"x": X, "w": w, "r": r}, "y h c")

    h = c = np.zeros(2)
    for x, y in zip(X, result["y"], strict=True):
        gates = (w @ x + r @ h).reshape(4, 2)
        keep_new, keep_old, _, show = 1 / (1 + np.exp(-gates))
        c = keep_old * c + keep_new * np.tanh(gates[2])
        h = show * np.tanh(c)
        assert_allclose(y, h, atol=1e-6)
    assert_allclose([result["h"], result["c"]], [[h], [c]], atol=1e-6)


def test_an_array_in_a_constructor_serves_as_a_tuple():
    step = call(module("torch.nn.Upsample", scale_factor=[1, 2]), input="x")
    assert_array_equal(run([step], {"x": X[None, None]})["y"][0, 0], X.repeat(2, axis=1))


def test_an_inline_module_ties_parameters_and_remembers_nothing():
    step = call(module(source(TIED, "Tied"), "first", shape=[4]), "y", {"first": "w"}, x="x")
    graph, w = compiled([step], {"x": "float[3,4]", "w": "float[4]"}), X[0].copy()
    for _ in range(2):
        assert_array_equal(graph({"x": X, "w": w})["y"], X * X[0] + 2 * X[0] + 1)


@pytest.mark.parametrize(
    ("definition", "state", "says"),
    [
        (LINEAR | {"parameters": []}, None, r'parameters are \["weight"\], and its definition lists \[\]'),
        (LINEAR | {"buffers": ["more"]}, {"weight": "x", "more": "x"}, r"buffers are \[\]"),
        (LINEAR, {"weight": "row"}, r"has the shape \[3, 4\], and the node supplies \[1, 4\]"),
        (module("torch.nn.LazyLinear", "weight", out_features=3, bias=False), {"weight": "x"}, "lazy"),
        (module("torch.nn.Linear"), None, "missing 2 required"),
        (module(source("class f: pass")), None, "makes no torch.nn.Module"),
    ],
)
def test_state_is_loaded_strictly(definition, state, says):
    with pytest.raises(InvalidModelError, match=says):
        run([call(definition, "y", state, input="x")], {"x": X, "row": X[:1]})


def test_source_takes_every_kind_of_parameter_and_remembers_nothing():
    code = """
from __future__ import annotations
import dataclasses

@dataclasses.dataclass
class Seen:
    calls: int = 0

seen = Seen()

def f(x, /, *more, options, shift=0.25):
    seen.calls += 1
    return x.mul_(options["gains"].pop()) + sum(more) + shift + seen.calls
"""
    step = call(source(code), options={"value": {"gains": [3]}}, more={"tensors": ["x", "x"]}, x="x")
    graph = compiled([step], {"x": "float[3,4]"})
    for _ in range(2):
        assert_array_equal(graph({"x": X})["y"], 5 * X + 1.25)


@pytest.mark.parametrize(
    ("code", "error", "says"),
    [
        ("def f(x:", InvalidModelError, "not valid Python"),
        ("def g(x): return x", InvalidModelError, 'no callable "f"'),
        ("def f(x):\n    raise ValueError(x)", RunError, "line 2 of its source: the call raised ValueError"),
        ("def f(x):\n    raise SystemExit(x)", RunError, "raised SystemExit"),
    ],
)
def test_faulty_source_is_reported_without_values(code, error, says):
    with pytest.raises(error, match=says) as caught:
        run([call(source(code), x="x")])
    assert "3.5" not in str(caught.value)
