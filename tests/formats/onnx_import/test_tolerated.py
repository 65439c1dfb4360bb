"""Models that ONNX Runtime runs and the protocol forbids import to valid bundles that compute the same."""

import json

import numpy as np
import pytest
from onnx import parser

import assay
from assay.formats.onnx_import.tolerated import restated
from tests.formats.conversion_models import run, saved

X = np.float32([-1, 2])
LOCAL = '"": 18, "local": 1'
ONE = "g(float[2] x) => (float[2] y)"
TWO = "g(float[2] x) => (float[2] y, float[2] z)"
FUNCTION = f'<domain: "local", opset_import: [{LOCAL}]>'
LEAKY = f"{FUNCTION} Leaky<slope>(a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}"
OUTER = f"{FUNCTION} Outer<k>(a) => (b) {{ b = local.Leaky<slope: float = @k>(a) }}"
BRANCH = "b() => (float[2] r, float[2] r) { r = Neg(x) }"

CASES = {
    "output twice": ('"": 18', "g(float[2] x) => (float[2] y, float[2] y) { y_2 = Neg(x) y = Relu(y_2) }"),
    "initializer twice": (
        '"": 18',
        f"{ONE} <float[2] w = {{1, 1}}, float[2] w = {{3, 3}}> {{ y = Add(x, w) }}",
    ),
    "ml not imported": ('"": 18', f"{ONE} {{ y = ai.onnx.ml.Binarizer(x) }}"),
    "standard not imported": ('"ai.onnx.ml": 1', f"{ONE} {{ y = Relu(x) }}"),
    "omitted by one call": (
        LOCAL,
        f"{TWO} {{ y = local.Outer(x) z = local.Outer<k = 0.5>(x) }} {OUTER} {LEAKY}",
    ),
    "passed and ignored": (LOCAL, f"{ONE} {{ y = local.Leaky<slope = 0.5, other = 1>(x) }} {LEAKY}"),
    "used and not declared": (
        LOCAL,
        f"{ONE} {{ y = local.Leaky<slope = 0.5>(x) }} {LEAKY.replace('<slope>', '')}",
    ),
}
EXPECTED = {
    "output twice": [[1, 0], [1, 0]],
    "initializer twice": [[2, 5]],
    "ml not imported": [[0, 1]],
    "standard not imported": [[0, 2]],
    "omitted by one call": [[-0.01, 2], [-0.5, 2]],
    "passed and ignored": [[-0.5, 2]],
    "used and not declared": [[-0.5, 2]],
}


def parsed(opsets, text):
    return parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")


@pytest.mark.parametrize("case", CASES)
def test_the_bundle_is_valid_and_its_export_computes_the_same(case, tmp_path):
    source = saved(parsed(*CASES[case]), tmp_path / "source").path
    imported = assay.import_model(source, tmp_path / "bundle")
    assert (imported.valid, imported.findings) == (True, ())
    assert any("The bundle" in warning for warning in imported.warnings)
    evidence = json.loads((tmp_path / "bundle/workload.json").read_text())["knowledge"]["source_equivalence"]
    assert (evidence["kind"], evidence["outcome"]) == ("tested", "supports")
    assay.export_model(tmp_path / "bundle", tmp_path / "again.onnx")
    np.testing.assert_allclose(run(tmp_path / "again.onnx", x=X), EXPECTED[case], rtol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_the_source_is_left_alone_and_the_result_needs_nothing_more(case, tmp_path):
    source = saved(parsed(*CASES[case]), tmp_path)
    legal, _ = restated(source)
    assert source.proto == parsed(*CASES[case])
    assert restated(legal) == (legal, ())


def test_a_function_that_calls_itself_without_its_attribute_is_copied_once(tmp_path):
    text = f"{ONE} {{ y = local.F(x) }} {FUNCTION} F<k>(a) => (b) {{ b = local.F<k: int = @k>(a) }}"
    legal, _ = restated(saved(parsed(LOCAL, text), tmp_path))
    assert [function.name for function in legal.proto.functions] == ["F", "F_2"]


def test_a_branch_that_lists_an_output_twice_stays_a_finding(tmp_path):
    text = f"{TWO} <bool c = {{1}}> {{ y, z = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c) }}"
    imported = assay.import_model(saved(parsed('"": 18', text), tmp_path / "m").path, tmp_path / "bundle")
    assert {finding.code for finding in imported.findings} == {"GRAPH.NAME_DUPLICATE"}
