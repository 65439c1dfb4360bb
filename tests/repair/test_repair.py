import json
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization

import assay
from tests.fleets import save
from tests.repair.cases import (
    NO_PROBES,
    deep,
    layers_of,
    output_of,
    repaired,
    rows,
    saved,
    sqnr_db,
    variant_of,
)
from tests.variants.networks import FORMS, edited, half, network

pytestmark = pytest.mark.usefixtures("in_process")


def ports_of(model):
    return [(one.name, one.type) for one in (*model.graph.input, *model.graph.output)]


@pytest.mark.parametrize(
    ("form", "least_db", "layers"),
    [
        ("QDQ", 20, ["fc1", "fc2"]),
        ("operators", 20, ["fc1", "fc2"]),
        ("dynamic", 20, ["fc1", "fc2"]),
        ("4 bits", 14, ["fc2"]),  # Each unit of the first layer has scales of its own.
    ],
)
def test_layers_that_fail_only_together_are_restored_together(tmp_path, form, least_db, layers):
    baseline = deep()
    candidate = variant_of(baseline, form)
    result = repaired(tmp_path, baseline, candidate, limit=f"sqnr_db >= {least_db}")
    assert (result.status, layers_of(result)) == ("pass", layers)
    assert sqnr_db(candidate, baseline) < least_db <= sqnr_db(result.out, baseline)
    assert ports_of(onnx.load(result.out)) == ports_of(candidate)
    assert result.evaluations <= 5
    assert result.before["sqnr_db"] < least_db <= result.unseen["sqnr_db"]


def test_float16_is_repaired_as_a_gpu_computes_it(tmp_path):
    baseline = deep(7e4, places=(0, 3), depth=6)
    candidate = half(deep(7e4, places=(0, 3), depth=6), max_finite_val=65504)
    assert sqnr_db(candidate, baseline) > 30 > 0 > sqnr_db(candidate, baseline, as_a_gpu=True)
    result = repaired(tmp_path, baseline, candidate, limit="sqnr_db >= 30")
    assert result.restored == ("fc0", "relu0", "fc1", "fc3", "relu3", "fc4")
    assert min(sqnr_db(result.out, baseline), sqnr_db(result.out, baseline, as_a_gpu=True)) >= 30
    nodes = {node.name: node for node in onnx.load(result.out).graph.node}
    assert nodes["fc0"].input[0] == "x"
    assert (nodes["relu0"].input, nodes["fc1"].input[:1]) == (nodes["fc0"].output, nodes["relu0"].output[:])
    assert [step.restored for step in result.steps[:1]] == [()]
    assert sorted(step.restored for step in result.steps[1:]) == [result.restored[:3], result.restored[3:]]
    assert result.steps[0].sqnr_db < 0 < 30 < result.steps[-1].sqnr_db


def test_float16_ports_stay_float16_and_made_up_inputs_serve(tmp_path):
    baseline = deep(1e5)
    candidate = variant_of(baseline, "float16 ports")
    result = repaired(tmp_path, baseline, candidate, samples=False)
    assert (result.status, layers_of(result)) == ("pass", ["fc1", "fc2"])
    assert ports_of(onnx.load(result.out)) == ports_of(candidate)
    assert any("made up" in warning for warning in result.warnings)
    fresh = rows(64, 5).astype(np.float16)
    expected = output_of(baseline, {"x": np.float32(fresh)})
    np.testing.assert_allclose(output_of(result.out, {"x": fresh}, as_a_gpu=True), expected, atol=0.05)


def test_the_names_mend_the_quantizer_s_own_result(tmp_path):
    baseline = deep()
    result = repaired(tmp_path, baseline, variant_of(baseline, "QDQ"), limit="sqnr_db >= 20")
    reader = type("Reader", (), {"get_next": staticmethod(iter([{"x": rows(256, 1)}, None]).__next__)})()
    again = tmp_path / "out/again.onnx"
    quantization.quantize_static(
        tmp_path / "model.onnx", again, reader, nodes_to_exclude=list(result.restored)
    )
    assert sqnr_db(again, baseline) >= 20


def test_the_name_that_the_dynamic_quantizer_gives_a_gemm_is_offered_too(tmp_path):
    baseline = deep()
    for node in baseline.graph.node[::2]:
        node.op_type = "Gemm"
    result = repaired(tmp_path, baseline, variant_of(baseline, "dynamic"), limit="sqnr_db >= 20")
    assert result.restored == ("fc1", "fc2")
    (warning,) = result.warnings
    names, again = json.loads(warning.rpartition(": ")[2]), tmp_path / "out/again.onnx"
    quantization.quantize_dynamic(tmp_path / "model.onnx", again, nodes_to_exclude=names)
    assert sqnr_db(again, baseline) >= 20


@pytest.mark.parametrize("limit", [None, "cosine >= 0.9"])
def test_a_wrong_layer_is_restored_and_no_other_with_no_limit_or_one_that_it_meets(tmp_path, limit):
    baseline = deep(places=())
    candidate = edited(variant_of(baseline, "dynamic"), "w3_scale", lambda scale: scale * 1.3)
    result = repaired(tmp_path, baseline, candidate, limit=limit)
    assert (result.status, result.restored, result.evaluations) == ("pass", ("fc3",), 3)
    assert assay.compare(tmp_path / "model.onnx", result.out, settings=NO_PROBES).status == "pass"
    assert sqnr_db(result.out, baseline) > 25


def test_a_limit_on_accuracy_holds_on_fresh_rows(tmp_path):
    baseline = deep(output="logits")
    x, fresh = rows(600, 3), {"x": rows(600, 4)}
    np.savez(data := tmp_path / "rows.npz", x=x, labels=output_of(baseline, {"x": x}).argmax(axis=1))
    candidate = variant_of(baseline, "QDQ by channel")
    result = repaired(tmp_path / "m", baseline, candidate, samples=False, limit="accuracy >= 0.85", data=data)
    assert layers_of(result) == ["fc1", "fc2"]
    assert "300 rows" in result.message
    answers = [output_of(one, fresh).argmax(axis=1) for one in (baseline, candidate, result.out)]
    assert np.mean(answers[1] == answers[0]) < 0.85 <= np.mean(answers[2] == answers[0])


@pytest.mark.parametrize("row", [150, 151], ids=["unseen", "seen"])
def test_an_overflow_that_only_one_row_shows_is_found(tmp_path, row):
    baseline = deep(2e3, places=(2,))
    x = rows(200, 3)
    x[row] = x[151] * 40
    np.savez(data := tmp_path / "rows.npz", x=x)
    candidate = half(deep(2e3, places=(2,)))
    assert sqnr_db(candidate, baseline, {"x": x[:row]}, as_a_gpu=True) > 40
    assert sqnr_db(candidate, baseline, {"x": x}, as_a_gpu=True) < 0
    result = repaired(
        tmp_path / "m", baseline, candidate, samples=False, limit="pooled_cosine >= 0.99", data=data
    )
    assert layers_of(result) == ["fc2", "fc3"]
    assert result.evaluations <= 6
    assert sqnr_db(result.out, baseline, {"x": x}, as_a_gpu=True) > 40


def test_a_result_that_fails_on_an_unseen_sample_is_searched_again(tmp_path):
    baseline = deep(places=(0,), factor=1e5)
    later = edited(edited(baseline, "w2", lambda w: w * 1e3), "w3", lambda w: w / 1e3)
    paths = saved(tmp_path, later, half(onnx.load_from_string(later.SerializeToString())), samples=False)
    samples = [rows(8, seed) * (60 if seed == 1 else 1) for seed in range(4)]
    for place, x in enumerate(samples):
        (folder := tmp_path / f"test_data_set_{place}").mkdir()
        onnx.save_tensor(onnx.numpy_helper.from_array(x, "x"), folder / "input_0.pb")
    lines = []
    result = assay.repair(
        *paths, tmp_path / "out/new.onnx", limit="sqnr_db >= 30", settings=NO_PROBES, progress=lines.append
    )
    assert layers_of(result) == ["fc0", "fc1", "fc2", "fc3"]
    assert sum("on all inputs" in line for line in lines) == 2
    assert sqnr_db(result.out, later, {"x": rows(64, 9) * 60}, as_a_gpu=True) >= 30


def test_a_limit_on_outputs_is_held_on_the_rows_of_a_data_set_beyond_its_first(tmp_path):
    baseline = deep(2e3, places=(2,))
    x = rows(200, 3)
    x[150] = x[151] * 40
    np.savez(data := tmp_path / "rows.npz", x=x)
    candidate = half(deep(2e3, places=(2,)))
    result = repaired(tmp_path / "m", baseline, candidate, samples=False, limit="sqnr_db >= 40", data=data)
    assert layers_of(result) == ["fc2", "fc3"]
    # Of 100 unseen rows, those in the batch that failed are unseen no more.
    assert 0 < int(re.search(r"on (\d+) rows that", result.message)[1]) <= 64


def test_a_limit_on_outputs_is_held_on_the_last_rows_of_a_long_data_set(tmp_path):
    baseline, x = deep(places=(), depth=3), rows(640, 3)
    x[500:] /= 100
    np.savez(data := tmp_path / "rows.npz", x=x)
    candidate = FORMS["QDQ"](deep(places=(), depth=3), {"x": x})
    assert sqnr_db(candidate, baseline, {"x": x[:500]}) > 20 > sqnr_db(candidate, baseline, {"x": x[500:]})
    result = repaired(tmp_path / "m", baseline, candidate, samples=False, limit="sqnr_db >= 20", data=data)
    assert (result.status, result.out) == ("fail", None)
    assert "Only restoring every layer" in result.message


def test_a_limit_on_a_mean_can_be_met_where_the_search_sees_one_row(tmp_path):
    baseline = deep(depth=4)
    np.savez(data := tmp_path / "rows.npz", x=rows(2, 3))
    options = {"samples": False, "limit": "pooled_cosine >= 0.99", "data": data}
    result = repaired(tmp_path / "m", baseline, variant_of(baseline, "dynamic"), **options)
    assert result.status == "pass"
    assert result.unseen["pooled_cosine"] >= 0.99


def test_the_user_s_own_metric_can_be_the_goal(tmp_path):
    baseline, x = deep(), rows(12, 3)
    np.savez(data := tmp_path / "rows.npz", x=x, labels=output_of(baseline, {"x": x}))
    (tmp_path / "metric.py").write_text(
        "import numpy\n"
        "def error(outputs, labels):\n"
        "    return numpy.abs(numpy.array([one['y'] for one in outputs]) - labels).mean()"
    )
    stated = assay.ModelSettings(metric=f"{tmp_path}/metric.py:error", lower_is_better=True)
    options = {"settings": assay.Settings(probes=False, models={"*": stated}), "data": data, "samples": False}
    result = repaired(
        tmp_path / "m", baseline, variant_of(baseline, "dynamic"), limit="score <= 0.1", **options
    )
    assert layers_of(result) == ["fc1", "fc2"]
    fresh = {"x": rows(64, 4)}
    assert np.abs(output_of(result.out, fresh) - output_of(baseline, fresh)).mean() <= 0.1


def test_a_node_that_gives_indices_beside_its_floats_is_followed(tmp_path):
    def build():
        return network(
            "(float[N,32] x) => (float[N,32] y) <int64[1] k = {32}> { [fc0] a = MatMul(x, w0)"
            "[sort] v, i = TopK(a, k)  [fc1] b = MatMul(v, w1)  [pick] c = GatherElements<axis=1>(b, i)"
            "[fc2] y = MatMul(c, w2) }"
        )

    candidate = edited(variant_of(build(), "dynamic"), "w2_scale", lambda scale: scale * 1.3)
    assert repaired(tmp_path, build(), candidate).restored == ("fc2",)


def test_a_good_candidate_is_written_as_it_is(tmp_path):
    baseline = deep(places=())
    candidate = variant_of(baseline, "dynamic")
    result = repaired(tmp_path, baseline, candidate, limit="cosine >= 0.99")
    assert (result.status, result.restored, result.evaluations) == ("pass", (), 1)
    assert onnx.load(result.out) == candidate


@pytest.mark.parametrize(
    ("seed", "limit", "said"),
    [
        (0, "sqnr_db >= 90", "Only restoring every layer"),
        (0, "sqnr_db <= -5", "cannot be met"),
        (7, "cosine >= 0.99", "Only restoring every layer"),
        (7, None, "Only restoring every layer"),
    ],
    ids=["too strict", "impossible", "unrelated", "unrelated with no limit"],
)
def test_a_goal_out_of_reach_writes_nothing(tmp_path, seed, limit, said):
    candidate = variant_of(deep(places=(), depth=3, seed=seed), "dynamic")
    result = repaired(tmp_path, deep(places=(), depth=3), candidate, limit=limit)
    assert (result.status, result.restored, result.out, result.is_bad) == ("fail", (), None, True)
    assert said in result.message
    assert not (tmp_path / "out").exists()


def test_a_candidate_with_other_ports_is_not_searched(tmp_path):
    candidate = deep()
    candidate.graph.input.append(helper.make_tensor_value_info("more", TensorProto.FLOAT, [1]))
    result = repaired(tmp_path, deep(), candidate)
    assert (result.status, result.evaluations, result.out) == ("fail", 1, None)
    assert "'more'" in result.message


def test_a_baseline_that_the_runtime_refuses_is_invalid(tmp_path):
    baseline = deep()
    baseline.graph.node[1].name = baseline.graph.node[0].name
    result = repaired(tmp_path, baseline, deep())
    assert (result.status, result.out) == ("invalid", None)
    assert "The baseline: " in result.message


def test_a_lone_row_of_fixed_extents_is_verified_by_probes_or_not_at_all(tmp_path):
    baseline = deep()
    for port in (*baseline.graph.input, *baseline.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    paths = (
        save(tmp_path, baseline, x=rows(1, 2)),
        save(tmp_path, variant_of(baseline, "dynamic"), name="v.onnx"),
    )
    result = assay.repair(*paths, tmp_path / "out/new.onnx", limit="sqnr_db >= 20", settings=NO_PROBES)
    assert (result.status, result.out) == ("inconclusive", None)
    result = assay.repair(*paths, tmp_path / "out/new.onnx", limit="sqnr_db >= 20")
    assert (result.status, layers_of(result)) == ("pass", ["fc1", "fc2"])
    assert "on 2 probes that" in result.message
    assert any("Only probes" in warning for warning in result.warnings)


def test_the_budget_bounds_the_evaluations(tmp_path):
    baseline = deep()
    candidate = variant_of(baseline, "dynamic")
    for budget in (2, "0.001s"):
        result = repaired(tmp_path, baseline, candidate, limit="sqnr_db >= 20", budget=budget)
        assert (result.status, result.evaluations, result.out) == ("fail", 1, None)
        assert "budget" in result.message
    result = repaired(tmp_path, baseline, candidate, limit="sqnr_db >= 20", budget=3)
    assert (result.status, result.evaluations) == ("pass", 3)
