import msgspec
import numpy as np
import onnx
import pytest

from assay.fidelity.locate.tables import changes_since, table_of
from assay.formats.onnx_file import OnnxModel, open_model
from tests.fidelity.locate.networks import W, network
from tests.fleets import model


def in_memory(proto):
    return OnnxModel(None, proto)


def private_table(proto):
    return msgspec.json.encode(table_of(in_memory(proto), public=False))


@pytest.mark.parametrize(
    ("new", "nodes", "weights"),
    [
        (network(w1=W["w1"].T, b2=0 * W["b2"]), ("node-m1", "node-y"), ("w1", "b2")),
        (network(("alpha=0.1", "alpha=0.2")), ("node-r0",), ()),
        (network(("Tanh", "Sigmoid")), ("node-r1",), ()),
        (network(("Add(r1, r0)", "Add(r1, a0)")), ("node-s1",), ()),
    ],
)
def test_digests_name_what_changed(new, nodes, weights):
    found = changes_since(table_of(in_memory(network()), public=False), in_memory(new))
    assert (found.node, found.changed_nodes, found.changed_weights) == (nodes[0], nodes, weights)


def test_an_equal_model_has_no_changes():
    assert changes_since(table_of(in_memory(network()), public=False), in_memory(network())) is None


def holding(body, **weights):
    return model(f"(float[N] x) => (float[N] y) {{ {body} }}", imports=', "ai.onnx.ml" : 3', **weights)


@pytest.mark.parametrize(
    "make",
    [
        lambda secret: holding("y = Mul(x, c)", c=np.float32(secret)),
        lambda secret: holding("y = Mul(x, c)", c=np.float32([secret, 0.123, 4.567])),
        lambda secret: holding("y = Mul(x, c)", c=np.full(100_000, secret, np.float32)),
        lambda secret: holding(f"c = Constant<value=float {{{secret}}}>() y = Mul(x, c)"),
        lambda secret: holding(f"c = Constant<value_float={secret}>() y = Mul(x, c)"),
        lambda secret: holding(f"s = Shape(x) y = ConstantOfShape<value=float[1] {{{secret}}}>(s)"),
        lambda secret: holding(f"y = ai.onnx.ml.Scaler<offset=[{secret}], scale=[1.0]>(x)"),
        lambda secret: holding(
            f"y = If(x) <then_branch = a () => (float p) {{ p = Constant<value_float={secret}>() }},"
            "else_branch = b () => (float o) { o = Neg(x) }>"
        ),
    ],
)
def test_a_value_that_could_be_guessed_leaves_no_trace_unless_it_is_published(make):
    assert private_table(make(0.731)) == private_table(make(0.732))
    assert changes_since(table_of(in_memory(make(0.731)), public=True), in_memory(make(0.732)))


def test_a_large_weight_is_known_by_every_element_wherever_it_is_kept(tmp_path):
    weight = np.arange(3_000_000, dtype=np.float32) / 7
    table = table_of(in_memory(holding("y = Mul(x, c)", c=weight)), public=False)
    assert table.weights == {"c": "263fef06664789b3"}  # Stores hold these.

    onnx.save(holding("y = Mul(x, c)", c=weight), tmp_path / "model.onnx", save_as_external_data=True)
    assert changes_since(table, open_model(tmp_path / "model.onnx")) is None
    for index in (0, 2_500_000, -1):
        changed = weight.copy()
        changed[index] += 1
        assert changes_since(table, in_memory(holding("y = Mul(x, c)", c=changed))).changed_weights == ("c",)
