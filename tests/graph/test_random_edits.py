"""Seeded random edits, judged by `validate` and, apart from it, by ONNX's checker and ONNX Runtime."""

from collections import Counter
from contextlib import suppress
from random import Random

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from assay import graph as g
from tests.graph.graphs import Built, names
from tests.runtime.inputs.made_up.trials import outputs

SEEDS, STEPS = range(30), 40
X = np.array([0.5, -0.25], np.float32)


class Editor:
    """Picks operands from every scope, so that many edits have to be refused."""

    def __init__(self, seed):
        self.random, self.built = Random(seed), Built(w=X)
        self.graph = self.built.graph
        self.graph.outputs.append(self.built["b"])
        self.built["b"].type, self.built["b"].shape = self.built["x"].type, ir.Shape([2])

    def value(self):
        graph = self.random.choice([self.graph, self.random.choice(list(self.built.model.graphs()))])
        return self.random.choice([value for value in g.values(graph) if value.name != "c"])

    def node(self):
        return self.random.choice(list(self.graph.all_nodes()))

    def new_node(self, first=None):
        first = first or self.value()
        match self.random.randrange(5):
            case 0:
                branches = {"then_branch": self.branch(first), "else_branch": self.branch(self.value())}
                return ir.node("If", [self.built["c"]], branches)
            case 1:
                return ir.node(self.random.choice(["Max", "Min"]), [first, self.value()])
        name = self.random.choice([None, None, self.value().name])
        return ir.node(self.random.choice(["Neg", "Tanh"]), [first], outputs=[ir.Value(name=name)])

    def branch(self, value):
        node = ir.node("Sin", [value], outputs=[ir.val("val_0", ir.DataType.FLOAT, ir.Shape([2]))])
        return ir.Graph([], node.outputs, nodes=[node], name="branch")

    def group(self):
        last = self.node()
        return [*(node for node in g.predecessors(last) if self.random.random() < 0.5), last]

    def insert_node(self):
        g.insert_node(self.graph, self.new_node(), into=self.node().graph)

    def remove_nodes(self):
        g.remove_nodes(self.graph, self.group())

    def replace_node(self):
        g.replace_node(self.graph, self.node(), self.new_node())

    def replace_node_groups(self):
        groups = [(self.group(), self.new_node()) for _ in range(self.random.randint(1, 2))]
        g.replace_node_groups(self.graph, groups)

    def insert_on_edge(self):
        g.insert_on_edge(self.graph, value := self.value(), self.new_node(value))

    def replace_input(self):
        if (node := self.node()).op_type != "If":
            g.replace_input(self.graph, node, self.random.randrange(len(node.inputs)), self.value())

    def replace_all_uses(self):
        g.replace_all_uses(self.graph, self.value(), self.value())

    def results(self):
        saved = self.built.saved()
        runs = (outputs(saved, {"x": X, "c": np.array(flag)}) for flag in (False, True))
        return [{name: value.tolist() for name, value in run.items()} for run in runs]


EDITS = [name for name in g.__all__ if name in vars(Editor)]


def assert_edges_agree(graph):
    """Against the node list itself, which is what gets saved."""
    everyone = list(graph.all_nodes())
    for value in (value for body in [graph, *graph.subgraphs()] for value in g.values(body)):
        slots = {(node, i) for node in everyone for i, operand in enumerate(node.inputs) if operand is value}
        assert set(g.uses(value)) == set(value.uses()) == slots
    for node in graph:
        assert g.successors(node) == [other for other in graph if node in g.predecessors(other)]
    assert g.topological_order(graph) == list(graph)


def test_random_edits_keep_the_graph_valid():
    outcomes = Counter()
    for seed in SEEDS:
        editor = Editor(seed)
        saved = editor.built.saved()
        for step in range(STEPS):
            edit = editor.random.choice(EDITS)
            try:
                getattr(editor, edit)()
            except g.GraphError:
                outcomes[edit, "refused"] += 1
                assert editor.built.saved() == saved, (seed, step, edit)
            else:
                outcomes[edit, "made"] += 1
                onnx.checker.check_model(saved := editor.built.saved())
            assert g.validate(editor.built.model) == [], (seed, step, edit)
            assert (names(editor.graph.inputs), names(editor.graph.outputs)) == (["x", "c"], ["y", "b"])
        assert_edges_agree(editor.graph)
    assert len(outcomes) == 2 * len(EDITS) == 14
    assert min(outcomes.values()) >= 10, outcomes


@pytest.mark.parametrize("seed", SEEDS)
def test_edits_that_keep_the_meaning_keep_the_results(seed):
    editor = Editor(seed)
    for _ in range(STEPS // 2):
        with suppress(g.GraphError):
            getattr(editor, editor.random.choice(EDITS))()
    expected, graph = editor.results(), editor.graph
    for _ in range(8):
        once = g.insert_on_edge(graph, editor.value(), ir.node("Neg", []))
        twice = g.insert_on_edge(graph, once, ir.node("Neg", []))
        source, pair = once.producer().inputs[0], [once.producer(), twice.producer()]
        match editor.random.randrange(3):
            case 0:
                g.replace_node_groups(graph, [(pair, ir.node("Identity", [source]))])
            case 1:
                g.replace_all_uses(graph, twice, source)
                g.remove_nodes(graph, pair)
    g.collect_orphans(graph, initializers=True)
    assert g.validate(editor.built.model) == []
    assert all(node.outputs[0].uses() or node.outputs[0].is_graph_output() for node in graph.all_nodes())
    assert editor.results() == expected
