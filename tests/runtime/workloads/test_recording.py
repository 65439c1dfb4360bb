import json

import numpy as np
import pytest

import assay
from assay.cli import main
from assay.runtime.inputs.generators import uniform
from assay.tasks.publish.run_evidence import next_version
from tests import fleets
from tests.rules.builders import graph_of, register_operators
from tests.runtime.workloads.drafting import NONE, W, X, generated, layer


def request_in(folder):
    return json.loads((folder / "workload.json").read_text())


@pytest.mark.parametrize(
    ("references", "outcome", "cases", "passed"),
    [({"y": layer(X)}, "supports", 1, 1), ({"y": X}, "refutes", 1, 0), ({}, "inconclusive", 0, 0)],
)
def test_a_recorded_run_is_a_new_valid_revision(draft, references, outcome, cases, passed):
    bundle = draft()
    bundle.example({"x": X}, references, {"w": W})
    bundle.example({"x": NONE}, name="skipped")
    before = assay.check(bundle.write())
    assert assay.run(bundle.folder, record=True).recorded == "r2"
    after, request = assay.check(bundle.folder), request_in(bundle.folder)
    assert (after.valid, after.findings) == (True, before.findings)
    assert (request["version"], request["previous"]) == ("r2", before.revision_digest)
    expected = {
        "kind": "tested",
        "outcome": outcome,
        "cases": cases,
        "passed": passed,
        "contract_digest": before.contract_digest,
    }
    assert request["knowledge"]["assay_run"].items() >= expected.items()


def test_references_that_assay_has_reproduced_can_fail_a_drawn_example(draft, capsys):
    bundle, x = draft(), uniform((2, 4), np.float32, seed=0, lower=-1, upper=1)
    bundle.example({"x": generated("uniform", lower=-1, upper=1)}, {"y": layer(x)}, {"w": W})
    assert main(["run", str(bundle.write()), "--record"]) == 0
    assert "Recorded as version r2." in capsys.readouterr().out
    bundle.request = request_in(bundle.folder)
    graph_of(bundle.request)["nodes"][1]["operator"] = "Abs"
    register_operators(bundle.request)
    assert bundle.run().status == "fail"


def test_only_a_bundle_that_ran_is_recorded(draft, tmp_path):
    with pytest.raises(assay.UsageError, match="assay import"):
        assay.run(fleets.save(tmp_path / "model"), record=True)
    folder = draft().write()
    outcome = assay.run(folder, record=True)
    assert (outcome.recorded, request_in(folder)["version"]) == (None, "r1")
    assert "Nothing was recorded" in outcome.warnings[-1]


def test_a_version_counts_up():
    assert list(map(next_version, ["r9", "v1.09", "final", "a" * 128])) == [
        "r10",
        "v1.10",
        "final.2",
        "a" * 126 + ".2",
    ]
