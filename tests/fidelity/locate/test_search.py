import numpy as np
import onnx
import pytest

from assay.fidelity.locate import stepwise
from assay.fidelity.locate.distances import APART, distance
from assay.fidelity.locate.search import locate
from assay.runtime.target import Target
from tests.fidelity.locate.networks import (
    INPUTS,
    W,
    halved,
    located,
    named,
    network,
    numbered,
    quantized,
    side_of,
)
from tests.fleets import model, save_with_data, write

X = INPUTS["x"]
FAULTS = {
    "transposed": (lambda: network(w1=W["w1"].T), "node-m1"),
    "zeroed": (lambda: network(b1=0 * W["b1"]), "node-a1"),
    "scaled": (lambda: network(b0=W["b0"] * np.float32(1.02)), "node-a0"),
    "attribute": (lambda: network(("alpha=0.1", "alpha=0.2")), "node-r0"),
    "operator": (lambda: network(("Tanh", "Sigmoid")), "node-r1"),
    "switched-off": (lambda: network(("Tanh", "Identity")), "node-r1"),
    "rewired": (lambda: network(("Add(r1, r0)", "Add(r1, a0)")), "node-s1"),
    "inserted": (lambda: network(("r1 = Tanh(a1)", "n = Abs(a1) r1 = Tanh(n)")), "node-n"),
    "nan": (lambda: network(w1=W["w1"] * np.nan), "node-m1"),
    "no-longer-runs": (lambda: network(w1=W["w1"][:5]), "node-m1"),
    "slight-then-gross": (lambda: network(w0=W["w0"] * np.float32(1.02), w2=W["w2"].T), "node-m0"),
}
FUSED = ("m1 = MatMul(r0, w1)  a1 = Add(m1, b1)", "a1 = Gemm(r0, w1, b1)")
SPLIT = ("r0 = LeakyRelu<alpha=0.1>(a0)", "k = Constant<value=float {0.1}>() t = Mul(a0, k) r0 = Max(a0, t)")


@pytest.mark.parametrize("names", [lambda proto: proto, numbered], ids=["same-names", "other-names"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_located_to_its_node(tmp_path, fault, names):
    make, node = FAULTS[fault]
    found = located(tmp_path, network(), names(make()))
    assert (found.kind, found.node) == ("fault", node)


def test_added_error_is_told_from_inherited_error(tmp_path):
    found = located(tmp_path, network(), network(w0=W["w0"] * np.float32(1.02), b2=0 * W["b2"]))
    assert (found.added, found.inherited, found.aligned) == (0.02, 0, 1)
    assert (found.changed_weights, found.changed_nodes) == (("w0", "b2"), ("node-m0", "node-y"))
    assert [point.depth for point in found.points if point.added] == [1, 9]
    assert all(point.error for point in found.points)


@pytest.mark.parametrize("names", [lambda proto: proto, numbered], ids=["same-names", "shifted-names"])
@pytest.mark.parametrize("rewrites", [(), (FUSED,), (SPLIT,), (FUSED, SPLIT)])
def test_a_harmless_rewrite_is_no_fault_and_hides_none(tmp_path, rewrites, names):
    assert located(tmp_path, names(network()), names(network(*rewrites)), differ=False) is None
    assert located(tmp_path, names(network()), names(network(*rewrites, w2=W["w2"].T))).node == "node-m2"


def test_a_fault_in_a_fused_node_is_that_nodes(tmp_path):
    found = located(tmp_path, network(), numbered(network(FUSED, b1=0 * W["b1"])))
    assert (found.node, found.op_type, found.aligned) == ("node-a1", "Gemm", round(8 / 9, 4))


def test_a_change_that_is_undone_does_not_take_the_blame(tmp_path):
    halve = "k = Constant<value=float {0.5}>() h = Mul(m0, k) a0 = Add(h, b0)"
    moved = network(("a0 = Add(m0, b0)", halve), w0=2 * W["w0"], b2=0 * W["b2"])
    assert located(tmp_path, network(), moved).node == "node-y"


@pytest.mark.parametrize("rows", [8, 24])
def test_a_moved_transpose_is_no_fault_under_the_noise_of_float16(tmp_path, rows):
    orders = ("t = Transpose(m0) r = Relu(t) u = Transpose(r)", "r = Relu(m0) u = Identity(r)")
    texts = [
        f"(float[N,24] x) => (float[N,24] y) {{ m0 = MatMul(x, w0) {one} y = MatMul(u, w1) }}"
        for one in orders
    ]
    inputs = {"x": np.tile(X, (rows // 8, 1))}
    assert located(tmp_path, network(text=texts[0]), halved(network(text=texts[1])), inputs).kind == "cost"


def test_an_edit_is_named_though_the_outputs_hide_it(tmp_path):
    text = "(float[N,24] x) => (float[N,24] y) { a = Add(x, c) y = Softmax(a) }"
    found = located(tmp_path, *(network(text=text, c=np.float32(c)) for c in (0, 1)), differ=False)
    assert found.node == "node-a"
    assert "fades" in found.message


def test_a_node_that_no_output_needs_is_never_blamed(tmp_path):
    idle = [("m2 = ", f"idle = {operator}(x) m2 = ") for operator in ("Abs", "Neg")]
    assert located(tmp_path, network(idle[0]), network(idle[1]), differ=False) is None


def test_a_node_that_runs_only_because_the_optimizer_removes_it_is_no_fault(tmp_path):
    """ONNX Runtime has no Identity for 4-bit integers."""
    bodies = ("y = Cast<to=22>(x)", "c = Cast<to=22>(x) y = Identity(c)")
    protos = (model(f"(float[N,24] x) => (int4[N,24] y) {{ {body} }}") for body in bodies)
    assert located(tmp_path, *protos, differ=False) is None


def test_masked_scores_hide_no_error():
    scores = np.float32([1, 2, -3.4e38, -3.4e38])
    assert distance(scores * np.float32([1.1, 1.1, 1, 1]), scores) == pytest.approx(0.1)
    assert distance(np.float16([1, 2, -np.inf, -65504]), scores) == 0
    assert distance(np.float32([-4e4, -2e4]), np.float32([-2e4, -1e4])) == 1
    assert distance(scores[:2], scores) == APART


def test_float16_is_a_cost_and_a_fault_in_it_is_found(tmp_path):
    healthy = located(tmp_path, network(), halved(network()))
    assert (healthy.kind, healthy.aligned) == ("cost", 1)
    assert healthy.added < 2e-3
    broken = located(tmp_path, network(), halved(network(b1=0 * W["b1"])))
    assert (broken.kind, broken.node) == ("fault", "node-a1")


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_quantization_ranks_the_layer_with_an_outlier_first(tmp_path, form):
    # One large weight, on an input that is always 0, wastes the range of all the others.
    spiked, gate = W["w2"].copy(), np.float32(np.arange(24) > 0)
    spiked[0, 0] = 30
    gated = ("m2 = MatMul(s1", "g = Mul(s1, gate) m2 = MatMul(g")
    source = network(gated, w2=spiked, gate=gate)
    found = located(tmp_path, source, quantized(source, tmp_path, form))
    assert (found.kind, found.baseline_node, found.aligned) == ("cost", "node-m2", 1)
    assert found.node.startswith("node-m2")
    assert "MatMul" in found.op_type
    assert "'node-m2'" in found.message
    assert found.costliest[0].baseline_node == "node-m2"
    assert {one.baseline_node for one in found.costliest} <= {node.name for node in source.graph.node}
    costs = [one.cost for one in found.costliest]
    assert costs == sorted(costs, reverse=True)
    assert costs[0] > 3 * costs[1] > 0


@pytest.mark.parametrize("names", [lambda proto: proto, numbered], ids=["same-names", "other-names"])
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_a_fault_stands_out_from_quantization(tmp_path, form, names):
    found = located(tmp_path, network(), names(quantized(network(w1=W["w1"].T), tmp_path, form)))
    assert (found.kind, found.node.removesuffix("_quant")) == ("fault", "node-m1")


def test_both_models_draw_the_same_random_numbers(tmp_path):
    noisy = ("m1 = MatMul(r0", "n = RandomNormalLike(r0) z = Add(r0, n) m1 = MatMul(z")
    assert located(tmp_path, network(noisy), network(noisy, SPLIT), differ=False) is None
    assert located(tmp_path, network(noisy), network(noisy, SPLIT, b2=0 * W["b2"])).node == "node-y"


def test_a_change_in_a_branch_names_the_if_and_the_inner_node(tmp_path):
    text = """(float[N,24] x) => (float[N,24] y) {
        m = MatMul(x, w0)  s = SplitToSequence(m)  c = Constant<value=bool {1}>()
        i = If(c) <then_branch = a () => (float[N,24] p) { q = ConcatFromSequence<axis=0>(s) p = Abs(q) },
                   else_branch = b () => (float[N,24] o) { o = Neg(m) }>
        y = Add(i, b0)
    }"""
    found = located(tmp_path, network(text=text), network(("Abs", "Relu"), text=text))
    assert (found.node, found.op_type) == ("node-i", "If")
    assert "inside it: 'Relu(p)'" in found.message


def test_a_change_in_a_local_function_names_its_caller(tmp_path):
    def with_body(operator):
        function = f'<domain: "my", opset_import: ["" : 21]> F (a) => (b) {{ b = {operator}(a) }}'
        return named(
            model(
                f"(float[N,24] x) => (float[N,24] y) {{ f = my.F(x) y = Neg(f) }} {function}",
                imports=', "my" : 1',
            )
        )

    assert located(tmp_path, with_body("Abs"), with_body("Relu")).node == "node-f"


def test_weights_are_read_from_external_data(tmp_path):
    paths = [
        save_with_data(tmp_path / name, proto)
        for name, proto in (("a", network()), ("b", network(w1=W["w1"].T)))
    ]
    sides = [side_of(path, INPUTS, Target()) for path in paths]
    assert locate(*sides, tmp_path / "scratch", outputs_differ=True).node == "node-m1"


def test_a_fusion_that_changes_the_result_is_found_between_optimizer_levels(tmp_path):
    """From 2^24 on, float32 drops a 1. Folding the Add into the bias changes the order of the sum."""
    text = """(float[1,1,4] x) => (float[1,1,4] y) {
        n = Neg(x)  c = Conv(n, k, low)  a = Add(c, high)  y = Abs(a)
    }"""
    weights = {"k": np.ones((1, 1, 1)), "low": [-(2.0**26)], "high": [[2.0**26]]}
    proto = named(model(text, **{name: np.float32(value) for name, value in weights.items()}))
    inputs = {"x": np.float32([[[0.25, 0.5, 1, 1.5]]])}
    found = located(tmp_path, proto, proto, inputs, levels=("off", "basic"))
    assert (found.kind, found.node, found.baseline_node) == ("fault", "node-c", "node-a")


def test_rounding_that_grows_is_not_called_a_fault(tmp_path):
    tail = "k = Constant<value=float {1e6}>() big = Mul(m, k) y = Sin(big) }"
    heads = ("m = Div(x, c)", "r = Reciprocal(c) m = Mul(x, r)")
    protos = (
        network(text=f"(float[N,24] x) => (float[N,24] y) {{ {head} {tail}", c=np.float32(3))
        for head in heads
    )
    found = located(tmp_path, *protos)
    assert (found.kind, found.node) == ("amplifier", "node-y")


def test_a_long_chain_has_few_values_alive_and_few_points(tmp_path, monkeypatch):
    def chain(odd):
        nodes = " ".join(f"v{n + 1} = {odd if n == 300 else 'Neg'}(v{n})" for n in range(450))
        return named(model(f"(float[N,24] v0) => (float[N,24] v450) {{ {nodes} }}"))

    monkeypatch.setattr(stepwise, "_STRETCH_BYTES", 10 * X.nbytes)
    walk = stepwise.Walk(side_of(write(tmp_path / "chain.onnx", chain("Neg")), {"v0": X}, Target()))
    assert max(len(results) + len(walk._alive) for results in walk) == 11
    found = located(tmp_path, chain("Neg"), chain("Abs"), {"v0": X})
    assert (found.node, found.depth) == ("node-v301", 301)
    assert 100 < len(found.points) <= 200
    assert sum(point.added > 0 for point in found.points) == 1


def test_a_reproducer_holds_the_node_its_weight_and_the_baselines_values(tmp_path):
    located(tmp_path, network(), network(w1=W["w1"].T), reproducer=tmp_path / "out")
    piece = onnx.load(tmp_path / "out" / "model.onnx")
    onnx.checker.check_model(piece, full_check=True)
    assert [one.name for one in (*piece.graph.node, *piece.graph.initializer)] == ["node-m1", "w1"]
    given, expected = (
        onnx.numpy_helper.to_array(onnx.load_tensor(tmp_path / "out" / "test_data_set_0" / f"{side}_0.pb"))
        for side in ("input", "output")
    )
    first = X @ W["w0"] + W["b0"]
    np.testing.assert_allclose(given, np.maximum(first, 0.1 * first), atol=1e-5)
    np.testing.assert_allclose(expected, given @ W["w1"], atol=1e-5)
    assert "real weights" in (tmp_path / "out" / "README.txt").read_text()
