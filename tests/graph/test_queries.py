import re
import subprocess
import sys
from pathlib import Path

import onnx_ir as ir
import pytest

from assay import graph as g
from tests.graph.graphs import Built, names

CALLS = """(float[2] x) => (float[2] y) { a = local.F:slow(x) y = local.F:fast(a) }
    <domain: "local", overload: "slow", opset_import: ["": 18]> F (p) => (q) { q = Neg(p) }
    <domain: "local", overload: "fast", opset_import: ["ai.onnx": 19]> F (p) => (q) { q = Abs(p) }"""


def test_a_captured_value_is_an_edge_to_the_node_that_holds_the_subgraph():
    built = Built()
    assert sorted(names(g.captured_values(built.node("i")))) == ["a", "b", "c", "x"]
    assert names(g.predecessors(built.node("i"))) == ["a", "b"]
    assert names(g.successors(built.node("b"))) == ["i"]
    assert names(g.consumers(built["a"])) == ["i", "y"]
    assert [(node.name, index) for node, index in g.uses(built["a"])] == [("t", 0), ("t", 1), ("y", 1)]


def test_readers_come_in_the_order_of_the_graph_and_only_from_it():
    built = Built("(float[2] x) => (float[2] y) { a = Neg(x) b = Abs(x) y = Add(a, b) }")
    built.node("a").replace_input_with(0, built["x"])
    ir.node("Relu", [built["x"]])
    assert names(g.consumers(built["x"])) == ["a", "b"]
    assert g.uses(built["y"]) == []


def test_nodes_between_stops_at_the_inputs_and_follows_captures():
    built = Built()
    assert names(g.nodes_between([built["a"]], [built["y"]])) == ["b", "i", "y"]
    assert names(g.nodes_between([built["i"]], [built["y"]])) == ["a", "y"]
    assert g.nodes_between([built["y"]], [built["y"]]) == []


def test_the_earliest_ready_node_is_next_and_the_graph_stays_as_it_is():
    built = Built()
    built.graph.extend([built.node(name) for name in "yiba"])
    assert names(g.topological_order(built.graph)) == ["b", "a", "i", "y"]
    assert names(built.graph) == ["y", "i", "b", "a"]


def test_a_cycle_through_a_subgraph_is_named():
    built = Built()
    built.node("b").replace_input_with(0, built["i"])
    with pytest.raises(g.GraphError, match="cycle or wait for one: b, i, y"):
        g.topological_order(built.graph)


def test_each_overload_is_its_own_function_with_its_own_opset():
    built = Built(CALLS)
    slow, fast = (g.find_function(built.model, node) for node in built.graph)
    assert [slow[0].op_type, fast[0].op_type] == ["Neg", "Abs"]
    assert [g.effective_opset(built.model, body[0]) for body in (slow, fast)] == [18, 19]
    assert g.ambiguous_functions(built.model) == {("local", "F"): ["fast", "slow"]}
    assert g.find_function(built.model, slow[0]) is None


@pytest.mark.parametrize(("own", "effective"), [(None, 21), (13, 13), (0, 21), (-1, 21), (2**40, 21)])
def test_a_nodes_own_version_wins_only_when_it_is_usable(own, effective):
    built = Built()
    built.node("d").version = own
    assert g.effective_opset(built.model, built.node("d")) == effective
    assert g.effective_opset(built.model, ir.node("Op", [], domain="unheard.of")) is None


def test_normalising_leaves_no_ai_onnx():
    built = Built(CALLS)
    built.graph.opset_imports["ai.onnx"] = 20
    function = ir.Function("ai.onnx", "G", graph=ir.Graph([], [], nodes=[]), attributes=[])
    built.model.functions[function.identifier()] = function
    g.normalize_domains(built.model)
    assert '"ai.onnx"' not in str(built.saved())
    assert built.graph.opset_imports[""] == 20
    assert built.model.functions["", "G", ""] is function


def test_types_and_shapes_are_known_only_where_stated():
    built = Built()
    assert [g.type_is_known(built[name]) for name in "xa"] == [True, False]
    assert [g.shape_is_known(built[name]) for name in "xca"] == [True, True, False]
    assert not g.type_is_known(ir.Value(type=ir.TensorType(ir.DataType.UNDEFINED)))


def test_a_created_symbol_is_like_no_other():
    built = Built("(float[n] x) => (float[n_1] y) { y = Neg(x) }")
    assert [g.create_symbol(built.graph, name).value for name in "nnm"] == ["n_2", "n_3", "m"]


def test_every_public_name_exists_and_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "graph.md").read_text()
    assert [name for name in g.__all__ if not re.search(rf"`{name}\b", page)] == []
    # A module of the same name would take a function's place once it is imported.
    assert {path.stem for path in Path(g.__file__).parent.iterdir()}.isdisjoint(g.__all__)
    assert all(getattr(g, name) for name in g.__all__)


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, assay.graph; print({'numpy', 'onnx', 'onnx_ir'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
