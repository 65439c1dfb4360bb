import numpy as np
import onnx
import onnx_ir as ir
import pytest

from assay import graph as g
from tests.graph.graphs import Built, names
from tests.runtime.inputs.made_up.trials import outputs

X = np.array([1, -2], np.float32)
CHAIN = "(float[2] x) => (float[2] y) { a = Neg(x) b = Abs(a) c = Mul(b, w) y = Add(c, w) }"
W = np.array([2, 3], np.float32)


def result(built, **more):
    assert g.validate(built.model) == []
    onnx.checker.check_model(built.saved())
    return outputs(built.saved(), {"x": X, **{name: np.array(flag) for name, flag in more.items()}})[
        "y"
    ].tolist()


def test_a_node_on_an_edge_reaches_readers_in_subgraphs():
    built = Built()
    g.insert_on_edge(built.graph, built["b"], ir.node("Neg", []))
    assert names(g.predecessors(built.node("d"))) == ["node_Neg_0"]
    g.insert_on_edge(built.graph, built["a"], ir.node("Mul", [built["a"], built["x"]]))
    assert result(built, c=True) == [2, 32]  # a is now -x*x, and y is 2*a*a.


def test_an_output_keeps_its_name_and_type():
    built = Built(CHAIN, w=W)
    assert g.insert_on_edge(built.graph, built["y"], ir.node("Neg", [None])).name == "y"
    assert result(built) == [-4, -9]


@pytest.mark.parametrize(("source", "expected"), [("x", [1, -2]), ("w", [2, 3]), ("b", [1, 2])])
def test_any_value_can_become_the_output_and_the_interface_stays(source, expected):
    built = Built(CHAIN, w=W)
    g.replace_all_uses(built.graph, built["y"], built[source])
    assert result(built) == expected


def test_a_subgraph_returns_an_outer_value_through_a_node():
    built = Built()
    g.replace_all_uses(built.graph, built["t"], built["b"])
    assert result(built, c=True) == [-1, 4]


def test_a_splice_adds_nodes_in_any_order_and_redirects_readers_at_once():
    built = Built(CHAIN, w=W)
    first = ir.node("Add", [built["a"], built["w"]])
    second = ir.node("Mul", [first.outputs[0], built["x"]])
    flipped = ir.node("Neg", [built["y"]])
    g.splice(
        built.graph, [flipped, second, first], {built["b"]: second.outputs[0], built["y"]: flipped.outputs[0]}
    )
    assert names(g.collect_orphans(built.graph)) == ["b"]
    assert result(built) == [-4, 27]  # -((w - x) * x * w + w)


def test_a_replacement_takes_the_place_and_the_names():
    built = Built(CHAIN, w=W)
    new = g.replace_node(built.graph, built.node("c"), ir.node("Sub", built.node("c").inputs))
    assert (built.node("c"), names(built.graph)) == (new, ["a", "b", "c", "y"])
    assert result(built) == [1, 2]


def test_one_groups_replacement_may_read_anothers_result():
    built = Built(CHAIN, w=W)
    first, second = ([built.node(name) for name in group] for group in ("ab", "cy"))
    groups = [(first, ir.node("Relu", [built["x"]])), (second, ir.node("Sub", [built["b"], built["w"]]))]
    assert g.replace_node_groups(built.graph, groups) == list(built.graph)
    assert result(built) == [-1, -3]


def test_a_new_input_moves_its_producer_ahead():
    built = Built()
    assert g.replace_input(built.graph, built.node("a"), 0, built["b"]) is built["x"]
    assert names(built.graph) == ["b", "a", "i", "y"]
    assert result(built, c=True) == [2, 8]


def test_an_inner_name_gives_way_to_an_outer_one():
    built = Built()
    outer = g.insert_on_edge(built.graph, built["a"], ir.node("Abs", [], outputs=[ir.val("t")]))
    assert outer.name == "t"
    assert result(built, c=True) == [2, 8]


def test_orphans_go_from_subgraphs_too_and_weights_only_on_request():
    built = Built(w=W)
    extra = g.insert_node(built.graph, ir.node("Add", [built["x"], built["w"]], name="extra"))
    g.insert_node(built.graph, ir.node("Neg", extra.outputs, name="inner"), into=built.node("t").graph)
    ir.node("Neg", [built["x"]])
    assert sorted(names(g.collect_orphans(built.graph))) == ["extra", "inner"]
    assert list(built.graph.initializers) == ["w"]
    assert g.collect_orphans(built.graph, initializers=True) == []
    assert list(built.graph.initializers) == []
    assert result(built, c=True) == [2, 8]


def test_removing_a_holder_frees_what_its_subgraphs_captured():
    built = Built()
    g.replace_all_uses(built.graph, built["i"], built["x"])
    g.remove_nodes(built.graph, built.node("i"))
    assert not built["b"].uses()
    g.remove_nodes(built.graph, [built.node("b")])
    assert result(built, c=True) == [-1, -4]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda b: g.remove_nodes(b.graph, b.node("b")), "b cannot go: d still needs 'b'"),
        (lambda b: g.remove_nodes(b.graph, b.node("y")), "the graph output still needs 'y'"),
        (lambda b: g.remove_nodes(Built().graph, b.node("y")), "not part of this graph"),
        (lambda b: g.replace_input(b.graph, b.node("d"), 0, b["y"]), "cycle"),
        (lambda b: g.replace_input(b.graph, b.node("y"), 0, b["t"]), "y cannot read 't'"),
        (lambda b: g.replace_input(b.graph, b.node("y"), 2, b["x"]), "none has the index 2"),
        (lambda b: g.replace_all_uses(b.graph, b["a"], b["y"]), "cycle"),
        (lambda b: g.splice(b.graph, [ir.node("Neg", [b["x"]])], {b["b"]: b["x"], b["a"]: b["y"]}), "cycle"),
        (lambda b: g.insert_node(b.graph, b.node("a")), "already in a graph"),
        (lambda b: g.insert_node(b.graph, ir.node("Neg", [ir.val("lost")])), "cannot read 'lost'"),
        (lambda b: g.insert_node(b.graph, ir.node("Neg", [b["x"]], name="a")), "already has a node 'a'"),
        (lambda b: g.insert_node(b.graph, ir.node("Neg", [b["x"]], outputs=[ir.val("c")])), "a value 'c'"),
        (lambda b: g.insert_node(b.graph, ir.node("If", [b["c"]], b.node("i").attributes)), "held twice"),
        (lambda b: g.insert_on_edge(b.graph, b["a"], ir.node("Neg", [b["x"]])), "as its first input"),
        (lambda b: g.replace_node(b.graph, b.node("a"), ir.node("Neg", [b["a"]])), "cycle"),
        (
            lambda b: g.replace_node(b.graph, b.node("a"), ir.node("Neg", [b["x"]], num_outputs=0)),
            "cannot go",
        ),
        (lambda b: g.replace_node_groups(b.graph, [([], ir.node("Neg", [b["x"]]))]), "at least one node"),
        (lambda b: g.replace_node_groups(b.graph, [([b.node("a")] * 2, ir.node("Neg", []))]), "listed twice"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, message):
    built = Built()
    before = built.saved()
    with pytest.raises(g.GraphError, match=message):
        edit(built)
    assert built.saved() == before
    assert g.validate(built.model) == []
