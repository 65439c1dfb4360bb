"""Tiny models as onnx-ir holds them."""

import onnx_ir as ir

from assay.graph import values
from tests.runtime.inputs.made_up.trials import model

BRANCHING = """(float[2] x, bool c) => (float[2] y) {
    a = Neg(x)
    b = Abs(x)
    i = If(c) <
        then_branch = one () => (float[2] t) { t = Add(a, a) },
        else_branch = other () => (float[2] e) {
            e = If(c) <
                then_branch = deep () => (float[2] d) { d = Relu(b) },
                else_branch = deeper () => (float[2] f) { f = Exp(x) }>
        }>
    y = Mul(i, a)
}"""


class Built:
    """A model whose nodes are named for their first outputs. `built["a"]` is the value of that name."""

    def __init__(self, text=BRANCHING, **stored):
        self.model = ir.from_proto(model(text, **stored))
        self.graph = self.model.graph
        for node in self.graph.all_nodes():
            node.name = node.outputs[0].name

    def __getitem__(self, name):
        return next(value for graph in self.model.graphs() for value in values(graph) if value.name == name)

    def node(self, name):
        return self[name].producer()

    def saved(self):
        return ir.to_proto(self.model)


def names(parts):
    return [part.name for part in parts]
