"""A store of format 2, as it was first written. Never rewrite the files in fixtures/format-2.

The fleet `prod` had two nights of `tag:prod`. Before the second, `a` and `b` got other weights; `b` was then
accepted. `failing` has wrong references, and `lookup` a private output. gc has released the older revisions.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import assay
from tests.fleets import files_of

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

FROZEN = Path(__file__).parent / "fixtures" / "format-2" / "store"


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "store")


def test_the_store_is_whole_and_reports(store):
    assay.collect_garbage(store, delete=True, grace_hours=0)
    assert (files_of(store), assay.verify_store(store).faults) == (files_of(FROZEN), ())
    report = assay.make_report(store, fleet="prod")
    assert [result.status for result in report.models] == ["fail", "regressed", "pass", "pass"]
    assert [one.by for one in report.accepted] == ["release team"]


@pytest.mark.parametrize(("scale", "lookup"), [(1 + 1e-6, {}), (1.01, {"lookup/model.onnx": "drift"})])
def test_a_new_night_carries_on_its_history_failures_and_sketches(store, tmp_path, scale, lookup):
    assay.download("tag:prod", store, fleet := tmp_path / "fleet")
    (fleet / "failing/samples.npz").unlink()
    proto = onnx.load(fleet / "lookup/model.onnx")
    table = proto.graph.initializer[0]
    table.raw_data = np.float32(onnx.numpy_helper.to_array(table) * scale).tobytes()
    onnx.save(proto, fleet / "lookup/model.onnx")
    found = {one.model: one.kind for one in assay.nightly(fleet, store).regressions}
    assert found == {"a/model.onnx": "drift", "failing/model.onnx": "status"} | lookup
