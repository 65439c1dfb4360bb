import pytest

from assay.graph.loading import MAX_INLINED_NODES, load_graph
from assay.graph.nodes import attribute, constant_numbers
from assay.graph.routes import trace_uses
from tests.runtime.inputs.made_up.trials import made_up, model, weights

LOCAL = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def operators(graph):
    return [node.op_type for node in graph if node.op_type != "Identity"]


def test_a_node_comes_after_what_its_subgraph_captures():
    proto = model("""(bool c, float[2] x) => (float[] y) {
        y = If(c) <then_branch = a () => (float[] p) { p = Abs(n) }, else_branch = b () => (float[] n) { }>
        n = Neg(x)
    }""")
    assert operators(load_graph(proto)) == ["Neg", "If"]


def test_a_function_is_inlined_with_its_callers_attributes():
    proto = model(f"""(float[2,2] x) => (float[] y) {{ y = local.F<along = 1>(x) }}
        {LOCAL} F <along> (a) => (b) {{ b = Softmax<axis: int = @along>(a) }}""")
    [use] = trace_uses(load_graph(proto).inputs[0])
    assert (use.operator, attribute(use.node, "axis")) == ("Softmax", 1)


def test_a_recursive_function_stays_a_call():
    text = f"(float[2] x) => (float[] y) {{ y = local.F(x) }} {LOCAL} F (a) => (b) {{ b = local.F(a) }}"
    assert operators(load_graph(model(text))) == ["F"]


def test_functions_that_double_at_each_level_meet_the_limit(monkeypatch):
    monkeypatch.setattr("assay.graph.loading.MAX_INLINED_NODES", limit := MAX_INLINED_NODES // 100)
    levels = (f"{LOCAL} F{n} (a) => (c) {{ b = local.F{n + 1}(a) c = local.F{n + 1}(b) }}" for n in range(40))
    proto = model(f"(float[2] x) => (float[] y) {{ y = local.F0(x) }} {' '.join(levels)}")
    assert len(load_graph(proto)) < limit


def test_weights_are_never_read():
    graph = load_graph(model("(float[2] x) => (float[] y) { y = Add(x, w) }", w=weights(5000)), pytest.fail)
    assert constant_numbers(graph[0].inputs[1]) is None


@pytest.mark.parametrize(
    "body",
    [
        "a = Add(x, y) y = Relu(a)",
        "y = Gather(nowhere, x)",
        "y = Gather<axis = 9>(x, x)",
        'y = Concat<axis = "last">(x, x)',
        "y = Conv(x)",
        "y = Transpose<perm = [5, 5]>(x)",
        "y = Relu(x) y = Abs(x)",
        "y = If(x)",
        "y = Loop(x, x, x)",
        "y = MaxPool<kernel_shape = [2], strides = [0]>(x)",
        "y = Constant()",
        'y = Einsum<equation = "->,">(x)',
    ],
)
def test_a_malformed_graph_still_gets_inputs_so_that_the_runtime_names_its_fault(body):
    assert made_up(model(f"(float[a,b,c] x) => (float[] y) {{ {body} }}"))["x"].ndim == 3
