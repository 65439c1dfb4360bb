import json
from dataclasses import replace

import numpy as np
import pytest

import assay
from assay.formats.onnx_file import open_model
from assay.formats.onnx_import import convert_onnx
from assay.formats.values import Example
from assay.protocol.bundle import Bundle
from assay.protocol.canonical import canonical_json
from assay.rules.check import check_bundle
from assay.settings import Settings
from assay.tasks.convert.equivalence import with_source_evidence
from tests.fleets import X, model, save
from tests.rules.builders import bytes_file

SHIFT = "(float[N,3] x) => (float[N,3] y) { y = OPERATOR(x, w) }"
EXAMPLES = [Example("one", {"x": X})]


def with_swapped_operands(tmp_path, operator, examples):
    """The evidence on a conversion that went wrong, and the check of its bundle."""
    path = save(tmp_path, model(SHIFT.replace("OPERATOR", operator), w=np.float32([0.1, 0.2, 0.3])))
    conversion = convert_onnx(open_model(path), name="shift", examples=EXAMPLES)
    document = json.loads(conversion.bundle.objects["graph.json"])
    document["graph"]["nodes"][0]["inputs"].reverse()
    data, request = canonical_json(document), conversion.bundle.request
    request["files"]["graph.json"] = bytes_file(data, format="json")
    spoiled = replace(conversion, bundle=Bundle(request, {**conversion.bundle.objects, "graph.json": data}))
    judged = with_source_evidence(spoiled, examples, "sha256:" + "0" * 64, Settings())
    return judged.bundle.request["knowledge"]["source_equivalence"], judged


def test_an_import_proves_its_equivalence_from_the_structure(tmp_path):
    imported = assay.import_model(save(tmp_path / "fleet"), tmp_path / "bundle")
    request = json.loads((tmp_path / "bundle/workload.json").read_text())
    evidence = request["knowledge"]["source_equivalence"]
    assert (evidence["kind"], evidence["outcome"]) == ("proved", "supports")
    assert evidence["contract_digest"] == imported.contract_digest
    assert (imported.valid, imported.findings) == (True, ())


@pytest.mark.parametrize(
    ("operator", "examples", "expected", "codes"),
    [
        ("Add", EXAMPLES, ("supports", 1, 1), []),
        ("Sub", EXAMPLES, ("refutes", 1, 0), ["KNOWLEDGE.SOURCE_REFUTED"]),
        ("Sub", [], ("inconclusive", 0, 0), []),
        ("Sub", [Example("misfit", {"x": X[:, :2]})], ("inconclusive", 0, 0), []),
    ],
)
def test_where_structures_differ_both_models_are_run(tmp_path, operator, examples, expected, codes):
    evidence, conversion = with_swapped_operands(tmp_path, operator, examples)
    assert evidence["kind"] == "tested"
    assert (evidence["outcome"], evidence["cases"], evidence["passed"]) == expected
    assert [finding.code for finding in check_bundle(conversion.bundle).findings] == codes
    assert bool(conversion.warnings) == (expected[0] == "inconclusive")
