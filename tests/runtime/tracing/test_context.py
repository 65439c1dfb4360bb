import gc
import weakref

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from assay import InvalidModelError, UsageError, tracing
from assay.runtime.tracing import context as context_module
from assay.runtime.tracing import store
from assay.tracing import ExecutionPlan, RunError, RuntimeContext, external_inputs, node_inputs
from tests.fleets import X, model, save_with_data

CHAIN = "(float[N,3] x) => (float[N,3] y) { a = Neg(x)  b = Mul(a, w)  spare = Abs(a)  y = Add(b, x) }"
BRANCHING = """(bool c, float[N,3] x) => (float[N,3] y) {
    a = Neg(x)
    [choice] y = If(c) <then_branch = t () => (float[N,3] p) { q = Abs(a)  p = own.Twice(q) },
                        else_branch = e () => (float[N,3] r) { r = Add(a, x) }>
}
<domain: "own", opset_import: ["" : 21]> Twice (p) => (a) { a = Add(p, p) }"""
W = np.array([1, 2, 3], np.float32)


def node(text):
    return onnx.parser.parse_node(text)


def brief(events):
    return [(event.action, event.name or event.op_type) for event in events]


def test_the_public_names_are_deliberate():
    assert " ".join(tracing.__all__) == (
        "VALUE_LIMIT CustomKernel Event EventAction EventKind ExecutionPlan Location RunError RuntimeContext "
        "UnsupportedModelError external_inputs node_inputs write_chrome_trace write_parquet"
    )


def test_intermediates_stay_unless_they_are_released(tmp_path):
    context = RuntimeContext(save_with_data(tmp_path, model(CHAIN, w=W)))
    assert_array_equal(context.run({"x": X})["y"], X - X * W)
    assert_array_equal(context["a"], -X)
    context.release_intermediates = True
    context.run({"x": X})
    assert set(context) == {"x", "w", "y"}


def test_a_released_tensor_is_held_nowhere():
    context, seen = RuntimeContext(model(CHAIN, w=W), release_intermediates=True, record_events=True), []

    def absolute(node, context):
        seen.append(weakref.ref(context["a"]))
        context["spare"] = abs(context["a"])

    context.register_kernel("", "Abs", absolute)
    context.run({"x": X})
    gc.collect()
    assert seen[0]() is None


def test_the_log_follows_each_tensor_from_its_adding_to_its_last_use():
    context = RuntimeContext(model(CHAIN, w=W), release_intermediates=True, record_events=True)
    context.run({"x": X})
    assert brief(context.events) == [
        *[("add", "x"), ("add", "w"), ("add", "a"), ("run_node", "Neg"), ("add", "b"), ("run_node", "Mul")],
        *[("add", "spare"), ("run_node", "Abs"), ("remove", "a"), ("remove", "spare")],
        *[("add", "y"), ("run_node", "Add"), ("remove", "b")],
    ]
    x, w, _, _, b, mul = context.events[:6]
    assert [(one.kind, one.node_index) for one in (x, w, b)] == [
        ("input", None),
        ("initializer", None),
        ("intermediate", 1),
    ]
    assert (mul.op_domain, mul.inputs, mul.node_index, mul.device) == ("ai.onnx", ("a", "w"), 1, "cpu")
    assert mul.duration_ns > 0
    assert (b.dtype, b.shape, b.nbytes) == ("float", (2, 3), 24)
    assert not any(event.values for event in context.events)


def test_with_events_off_no_clock_is_read_and_no_tensor_described(monkeypatch):
    for module, name in [(store, "now_ns"), (store, "describe_tensor"), (context_module, "now_ns")]:
        monkeypatch.setattr(module, name, None)
    monkeypatch.setattr(context_module, "thread_time_ns", None)
    context = RuntimeContext(model(BRANCHING, imports=', "own" : 1'), release_intermediates=True)
    assert_array_equal(context.run({"c": True, "x": X})["y"], 2 * abs(X))
    assert context.events == []


def test_an_event_holds_at_most_eight_values_and_only_on_request():
    context = RuntimeContext(record_events=True, record_values=True)
    context.update(
        long=np.arange(12).reshape(3, 4).T, flags=np.array([True, False]), words=np.array(["a", "b"])
    )
    context["odd"] = np.array([np.nan, np.inf, -np.inf, 1], onnx.helper.tensor_dtype_to_np_dtype(16))
    long, flags, words, odd = context.events
    assert (long.values, long.truncated, long.shape) == ((0, 4, 8, 1, 5, 9, 2, 6), True, (4, 3))
    assert (flags.values, flags.truncated) == ((1.0, 0.0), False)
    assert (words.string_values, words.values) == (("a", "b"), ())
    assert (odd.dtype, odd.nan_count, odd.inf_count) == ("bfloat16", 1, 2)


def test_the_context_is_a_mapping_whose_sequences_and_maps_are_not_logged():
    context = RuntimeContext(record_events=True)
    context.add("t", X)
    with pytest.raises(UsageError, match="already holds 't'"):
        context.add("t", X)
    context.update(t=W, s=[X], m={"k": 1.0})
    assert [list(kind) for kind in (context.tensors, context.sequences, context.maps)] == [
        ["t"],
        ["s"],
        ["m"],
    ]
    assert [context.remove(name) for name in "tst"] == [True, True, False]
    with pytest.raises(KeyError):
        context["t"]
    assert brief(context.events) == [("add", "t"), ("replace", "t"), ("remove", "t")]
    context.clear()
    assert (len(context), context.events, context.record_events) == (0, [], True)


def test_events_name_their_subgraph_and_function(capsys):
    context = RuntimeContext(model(BRANCHING, imports=', "own" : 1'), record_events=True, verbose=True)
    context.run({"c": True, "x": X})
    runs = [event for event in context.events if event.action == "run_node"]
    assert [
        (e.op_type, e.node_index, e.subgraph_node_index, e.subgraph_attribute, e.scope) for e in runs
    ] == [
        ("Neg", 0, None, "", ""),
        ("Abs", 0, 1, "then_branch", "choice:then_branch"),
        ("Add", 0, 1, "", "choice:then_branch > Twice(p)"),
        ("Twice", 1, 1, "then_branch", "choice:then_branch"),
        ("If", 1, None, "", ""),
    ]
    assert [event.kind for event in context.events if event.name == "y"] == ["output"]
    assert set(context) == {"c", "x", "a", "y"}
    assert_array_equal(context["a"], -X)
    assert capsys.readouterr().out.splitlines()[1:3] == ["If 'choice'", "choice:then_branch > Abs 'Abs(q)'"]


def test_a_custom_kernel_beats_a_built_in_one_and_yields_to_functions_and_control_flow():
    context, places = RuntimeContext(model(BRANCHING, imports=', "own" : 1')), []

    def seven(node, context):
        places.append(context.location.scope)
        context[node.output[0]] = np.full_like(X, 7)

    for domain, op_type in [("", "If"), ("own", "Twice"), ("ai.onnx", "Abs")]:
        context.register_kernel(domain, op_type, seven)
    assert_array_equal(context.run({"c": True, "x": X})["y"], np.full_like(X, 14))
    assert places == ["choice:then_branch"]
    assert [context.unregister_kernel("", "Abs") for _ in range(2)] == [True, False]
    assert_array_equal(context.run({"c": True, "x": X})["y"], 2 * abs(X))
    context.register_kernel("", "Neg", lambda node, context: None)
    with pytest.raises(RunError, match="stored no output 'a'"):
        context.run({"c": True, "x": X})


def test_a_plan_counts_captured_values_and_is_made_once():
    proto = model(BRANCHING, imports=', "own" : 1')
    context = RuntimeContext(proto)
    plan = context.plan(proto.graph)
    assert (plan.keep, plan.releasable, len(plan)) == ({"c", "x", "y"}, ((), ("a",)), 2)
    assert node_inputs(proto.graph.node[1]) == ["c", "a", "x"]
    assert external_inputs(proto.graph.node) == ["x", "c"]
    assert ExecutionPlan.of(proto.functions[0]).keep == {"p", "a"}
    context.run({"c": False, "x": X})
    assert context.plan(proto.graph) is plan
    context.clear_plans()
    assert context.plan(proto.graph) is not plan


def test_loose_nodes_run_in_the_order_that_they_need():
    context = RuntimeContext(release_intermediates=True)
    context["x"] = W
    context.run_nodes(map(node, ["c = Neg(b)", "a = Add(x, x)", "b = Mul(a, a)"]), keep=["a"])
    assert set(context) == {"x", "a", "c"}
    assert_array_equal(context["c"], [-4, -16, -36])


def test_a_function_runs_alone_with_attributes_and_a_missing_input():
    function = onnx.parser.parse_function(
        """<domain: "own", opset_import: ["" : 21]> F <slope> (x, low, high) => (y) {
            s = LeakyRelu<alpha: float = @slope>(x)  y = Clip(s, low, high) }"""
    )
    context, slope = RuntimeContext(), onnx.helper.make_attribute("slope", 0.5)
    assert_array_equal(context.run_function(function, [X[0], None, np.float32(2)], [slope])[0], [1, -1, 2])
    assert_allclose(context.run_function(function, [X[0]])[0], [1, -0.02, 3])
    assert not context


def test_the_reference_kernels_know_the_old_softmax():
    proto = model("(float[1,2,3] x) => (float[1,2,3] y) { y = Softmax<axis=1>(x) }", opset=11)
    for kernels in ("onnxruntime", "reference"):
        y = RuntimeContext(proto, kernels=kernels).run({"x": X[None]})["y"]
        assert_allclose(y[0], np.exp(X) / np.exp(X).sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "needs the input 'x'"),
        ({"X": X}, "Did you mean 'x'"),
        ({"x": X.astype(float)}, r"must be float\[N,3\], and is double\[2,3\]"),
        ({"x": X.T}, r"is float\[3,2\]"),
        ({"x": "text"}, "Give it as an array"),
    ],
)
def test_a_wrong_input_is_refused(inputs, message):
    with pytest.raises(UsageError, match=message):
        RuntimeContext(model()).run(inputs)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{ a = Neg(y)  y = Neg(a) }", "no earlier node produces"),
        ("{ a = Neg(x) }", "makes its output 'y'"),
        ('{ y = own.F(x) } <domain: "own"> F (a) => (b) { b = own.F(a) }', "48 calls deep"),
        ('{ y = own.F(x, x) } <domain: "own"> F (a) => (b) { b = Neg(a) }', "takes 1 inputs, not 2"),
        ("{ y = Loop(, , x) }", "has no attribute body"),
    ],
)
def test_a_broken_graph_is_explained(body, message):
    with pytest.raises(InvalidModelError, match=message):
        RuntimeContext(model(f"(float[N,3] x) => (float[N,3] y) {body}", imports=', "own" : 1')).run({"x": X})
