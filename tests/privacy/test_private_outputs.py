"""An output that holds a weight's own values is not stored, and is judged all the same."""

import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest

import assay
from assay import ModelSettings, Settings
from assay.formats.onnx_file import open_model
from assay.formats.origins.recent import origins_of_file
from assay.formats.values import Example
from tests.fleets import files_of, model, save, save_with_data, write
from tests.formats.neataptic.networks import Network
from tests.rules.builders import steps_request
from tests.runtime.workloads.drafting import Draft

pytestmark = pytest.mark.usefixtures("warm_sandboxes")
LOOSE = Settings(workers=1, models={"*_int8.onnx": ModelSettings(fidelity="cosine >= 0.9")})


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


TABLE, OTHER, BIAS, LARGE = normal(1, 20, 8), normal(2, 20, 8), normal(3, 8), normal(4, 3000, 8)
CODES = np.random.default_rng(5).integers(-127, 127, (20, 8)).astype(np.int8)
# No model stores these, so that any sight of TABLE is a leak.
PLAIN, DENSE = normal(6, 20, 8), normal(7, 4, 20)
IDS = np.array([3, 0, 19, 7])
ONE_HOT = np.eye(20, dtype=np.float32)[IDS]
LOOKUP, FLOATS = "(int64[4] i) => (float[?,?] y)", "(float[4,20] x) => (float[?,?] y)"
GATHER = f"{LOOKUP} {{ y = Gather(w, i) }}"
AXES = "Constant<value = int64[1] {1}>()"


def lookup(nodes, head=LOOKUP, w=TABLE, **more):
    return model(f"{head} {{ {nodes} }}", w=w, **more)


def in_function():
    proto = lookup("y = my.Rows(i, w)", imports=', "my" : 1')
    text = '<domain: "my", opset_import: ["" : 21]> Rows (i, w) => (y) { r = Gather(w, i) y = Neg(r) }'
    proto.functions.append(onnx.parser.parse_function(text))
    return proto


def backwards():
    proto = lookup("r = Gather(w, i) y = Mul(r, s)", s=np.float32(3))
    proto.graph.node.reverse()
    return proto


def picked_by_softmax(table):
    """Only the values show that this product picks rows."""
    scores = np.zeros((4, len(table)), np.float32) + normal(8, 4, len(table))
    scores[range(4), IDS] = 500
    head = f"(float[4,{len(table)}] x) => (float[?,?] y)"
    return lookup("p = Softmax(x) y = MatMul(p, w)", head, table), {"x": scores}


ONE_TREE = """(float[4,20] x) => (float[4,1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1,
    nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0],
    target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [2.5, 7.25]>(x) }"""

REVEALING = {
    "gather": (model(GATHER, w=TABLE), {}),
    "gather-nd": (lookup(f"a = {AXES} j = Unsqueeze(i, a) y = GatherND(w, j)"), {}),
    "itself": (model("(float[2] x) => (float[20,8] w, float[2] z) { z = Neg(x) }", w=TABLE), {}),
    "moved": (
        lookup(
            "t = Transpose(w) r = Tile(t, n) y = Reshape(r, n2)", n=np.array([1, 2]), n2=np.array([4, -1])
        ),
        {},
    ),
    "beside-data": (lookup("t = Transpose(w) y = Concat<axis = 0>(x, t)", FLOATS), {}),
    "where": (lookup("c = Less(x, z) y = Where(c, x, w)", FLOATS, TABLE[:, 0], z=np.float32(0)), {}),
    "cast": (lookup("r = Gather(w, i) y = Cast<to = 10>(r)", LOOKUP.replace("float", "float16")), {}),
    "scaled-out-of-order": (backwards(), {}),
    "dequantized": (lookup("d = DequantizeLinear(w, s) y = Gather(d, i)", w=CODES, s=np.float32(0.01)), {}),
    "codes": (lookup("y = Gather(w, i)", LOOKUP.replace("float", "int8"), CODES), {}),
    "words": (
        lookup("y = Gather(w, i)", "(int64[4] i) => (string[4] y)", np.array(["ab", "cd"], object)),
        {},
    ),
    "function": (in_function(), {}),
    "if": (
        lookup(
            """y = If(c) <then_branch = a () => (float[?,?] p) { r = Gather(w, i) p = Add(r, r) },
                else_branch = b () => (float[?,?] q) { q = Cast<to = 1>(m) }>""",
            "(int64[4] i, bool c, int64[4,8] m) => (float[?,?] y)",
        ),
        {"i": IDS, "c": np.array(True), "m": np.arange(32).reshape(4, 8)},
    ),
    "loop": (
        lookup(
            """y = Loop(n, "") <body = b (int64 k, bool go) => (bool on, float[8] row) {
                on = Identity(go) r = Gather(w, k) row = Add(r, r) }>""",
            n=np.array(5),
        ),
        {},
    ),
    "one-hot-input": (lookup("p = MatMul(x, w) y = Add(p, p)", FLOATS), {"x": ONE_HOT}),
    "zero-input": (lookup("y = Gemm<beta = 2.0>(x, w, b)", FLOATS, PLAIN, b=BIAS), {"x": 0 * DENSE}),
    "one-zero-row": (
        lookup("y = Gemm(x, w, b)", FLOATS, PLAIN, b=BIAS),
        {"x": DENSE * np.float32([[1], [0], [1], [1]])},
    ),
    "softmax": picked_by_softmax(TABLE),
    "softmax-large": picked_by_softmax(LARGE),
    "one-tree": (model(ONE_TREE, imports=', "ai.onnx.ml" : 3'), {"x": DENSE}),
}
ORDINARY = {
    "matmul": (lookup("y = MatMul(x, w)", FLOATS, PLAIN), {}),
    "affine": (lookup("p = Mul(x, w) y = Add(p, w)", FLOATS, PLAIN[:, 0]), {}),
    "embedding-and-layer": (lookup("r = Gather(w, i) y = MatMul(r, v)", w=PLAIN, v=PLAIN[:8]), {}),
    "two-layers-on-one-hot": (
        lookup("r = MatMul(x, w) y = MatMul(r, v)", FLOATS, PLAIN, v=PLAIN[:8]),
        {"x": ONE_HOT},
    ),
    "zeros": (lookup("y = MatMul(x, w)", FLOATS, PLAIN), {"x": 0 * DENSE}),
    "small-integers": (lookup("y = MatMul(x, w)", FLOATS, PLAIN.round()), {"x": DENSE.round()}),
    "masked": (lookup("c = Less(x, z) y = Where(c, w, x)", FLOATS, np.float32(-1e9), z=np.float32(0)), {}),
    "reordered": (lookup("y = Gather<axis = 1>(x, w)", FLOATS, np.array([4, 2, 9])), {}),
    "quantized": (
        lookup("q = QuantizeLinear(x, w) y = DequantizeLinear(q, w)", FLOATS, np.float32(0.7123456)),
        {},
    ),
}


def by_name(run):
    return {result.model.removesuffix("/model.onnx").partition("/")[0]: result for result in run.models}


def kinds(run):
    return {one.model.removesuffix("/model.onnx"): one.kind for one in run.regressions}


def rows_in(store, table=TABLE):
    """The rows whose bytes are in some file, and the elements that are some metric's value."""
    files = files_of(store).values()
    found = [row for row in table if any(row.tobytes() in data for data in files)]
    values = pq.read_table(store / "metrics")["value"].to_numpy()
    return len(found) + np.isin(np.abs(table).astype(np.float64), values).sum()


def in_steps(folder, weight, *, referenced=False):
    """A bundle of two layers. The first picks two rows of its weight, and the second changes nothing."""
    draft, identity = Draft(folder, steps_request()), np.eye(4, dtype=np.float32)
    for declared in (*draft.request["weights"].values(), draft.request["functions"]["layer"]["weights"]["w"]):
        declared["private"] = True
    weights = {"/weights/w0": draft.local("first", weight), "/weights/w1": draft.local("second", identity)}
    draft.example({"x": identity[:2]}, {"y": weight[:2]} if referenced else None, weights)
    return draft.write()


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    fleet, store = tmp_path_factory.mktemp("fleet"), tmp_path_factory.mktemp("store")
    settings = LOOSE
    for name, (proto, samples) in (REVEALING | ORDINARY).items():
        save(fleet / name, proto, **samples)
    for name in ("retrained", "rounded", "resampled", "varied"):
        save(fleet / name, model(GATHER, w=TABLE), i=IDS)
    save(fleet / "varied", model(GATHER, w=TABLE * np.float32(1.01)), name="model_int8.onnx")
    save(fleet / "varied", model(GATHER, w=TABLE * 0), name="model_zeroed.onnx")
    save(
        fleet / "overridden",
        lookup("y = MatMul(x, w)", FLOATS.replace("x)", "x, float[20,8] w)"), PLAIN),
        x=DENSE,
        w=TABLE,
    )
    network = Network(8).dense(8, "Identity")
    write(fleet / "neataptic/model.json", network.text())
    np.savez(fleet / "neataptic/samples.npz", input=np.eye(8, dtype=np.float32)[:3])
    assay.import_model(fleet / "scaled-out-of-order/model.onnx", fleet / "imported")
    in_steps(fleet / "steps", np.abs(normal(9, 4, 4)))
    first = assay.nightly(fleet, store, settings=settings)
    for name in (REVEALING | ORDINARY).keys() - {"gather"}:
        shutil.rmtree(fleet / name)
    save(fleet / "retrained", model(GATHER, w=OTHER))
    save(fleet / "rounded", model(GATHER, w=np.nextafter(TABLE, 9)))
    save(fleet / "resampled", model(GATHER, w=TABLE * np.float32(1.02)), i=IDS[::-1])
    save(fleet / "varied", model(GATHER, w=TABLE * np.float32(1.05)), name="model_int8.onnx")
    return SimpleNamespace(store=store, first=first, second=assay.nightly(fleet, store, settings=settings))


@pytest.mark.parametrize("name", [*REVEALING, "neataptic", "imported", "steps"])
def test_an_output_that_holds_weights_is_private_and_its_inputs_are_not(nights, name):
    result = by_name(nights.first)[name]
    assert result.status == "pass", result.message
    example = result.examples[0]
    assert sum(value.private for value in example.outputs.values()) == 1
    assert not any(value.private for value in example.inputs.values())


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_output_is_stored(nights, name):
    result = by_name(nights.first)[name]
    assert result.status == "pass", result.message
    assert not result.examples[0].outputs["y"].private


def test_no_row_of_a_table_is_in_the_store(nights):
    assert (rows_in(nights.store), rows_in(nights.store, OTHER), rows_in(nights.store, LARGE[:20])) == (
        0,
        0,
        0,
    )


def test_their_drift_is_caught_and_located_also_in_a_replay(nights):
    found = {name: kind for name, kind in kinds(nights.second).items() if kind != "missing"}
    assert found == {"retrained": "drift", "resampled": "drift", "varied/model_int8.onnx": "drift"}
    results = by_name(nights.second)
    assert results["resampled"].replays[0].outputs["y"].private
    assert results["retrained"].located.changed_weights == ("w",)


def test_they_are_compared_with_their_baseline(nights):
    (variant,) = (one for one in nights.first.models if one.model == "varied/model_int8.onnx")
    assert variant.baseline.agreements[0].value == pytest.approx(40, abs=0.1)


def test_a_report_judges_them_by_another_tolerance(nights):
    limits = Settings(models={"*": ModelSettings(rtol=0.03)})
    report = assay.make_report(nights.store, limits=limits)
    assert {name for name, kind in kinds(report).items() if kind == "drift"} == {
        "retrained",
        "varied/model_int8.onnx",
    }


def test_a_reference_that_holds_weights_is_private_too_and_still_judges(tmp_path):
    fleet, store, weight = tmp_path / "fleet", tmp_path / "store", np.abs(normal(9, 4, 4))
    save(fleet / "right", model(GATHER, w=TABLE), i=IDS, y=TABLE[IDS])
    save(fleet / "zeroed", model(GATHER, w=0 * TABLE + np.arange(8, dtype="f") // 7), i=IDS, y=TABLE[IDS])
    save(fleet / "unrun", lookup("y = Gather(w, i) z = my.Op(y)", imports=', "my" : 1'), i=IDS, y=TABLE[IDS])
    assay.import_model(fleet / "right/model.onnx", fleet / "imported")
    in_steps(fleet / "steps", weight, referenced=True)
    results = by_name(assay.nightly(fleet, store, settings=Settings(workers=1)))
    statuses = {name: result.status for name, result in results.items() if result.status != "pass"}
    assert statuses == {"zeroed": "fail", "unrun": "unsupported"}
    assert not any(value.private for value in results["imported"].examples[0].inputs.values())
    assert not assay.upload([fleet / "imported"], store, tag="imported").failures
    assert (rows_in(store), rows_in(store, weight)) == (0, 0)
    assert not assay.verify_store(store).faults


def test_publishing_the_weights_publishes_them(tmp_path):
    save(tmp_path / "fleet", model(GATHER, w=TABLE))
    run = assay.nightly(
        tmp_path / "fleet", tmp_path / "store", settings=Settings(workers=1, publish_weights=True)
    )
    assert not run.models[0].examples[0].outputs["y"].private


def test_a_private_replay_is_compared_with_the_baseline(tmp_path):
    for ids in (IDS, IDS[::-1]):
        save(tmp_path / "fleet", model(GATHER, w=TABLE), i=ids)
        save(tmp_path / "fleet", model(GATHER, w=TABLE * np.float32(1.01)), name="model_int8.onnx")
        run = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=LOOSE)
    (variant,) = (one for one in run.models if one.baseline)
    assert [round(one.value) for one in variant.baseline.agreements] == [40, 40]


def test_what_a_sandbox_knows_of_a_file_goes_when_its_external_data_changes(tmp_path):
    def holds_weights(table, output):
        proto = model("(float[N,20] x) => (float[N,8] y) { y = MatMul(x, w) }", w=table)
        data = tmp_path / "weights/all.bin"
        data.write_bytes(table.tobytes()) if data.exists() else save_with_data(tmp_path, proto)
        origins = origins_of_file(open_model(tmp_path / "model.onnx"))
        return origins.holding_weights(Example("", {"x": table[:, :2].T}), {"y": output})

    old, new = np.random.default_rng(1).normal(0, 1, (2, 20, 8)).astype(np.float32)
    assert (holds_weights(old, new[:2]), holds_weights(new, new[:2])) == (set(), {"y"})
