"""Rows of a private table stay private on their way to an output, and after the table has changed."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import assay
from tests.fleets import files_of, model, save

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

LEAKED = Path(__file__).parents[1] / "fixtures" / "format-1" / "leaked"
"""Format 1 stored the rows of the model of `save_lookup`, and of an import of it. Never rewrite it."""
TABLE = np.random.default_rng(8).normal(0, 1, (5000, 4)).astype(np.float32)
IDS = np.arange(3, 35, 2).reshape(-1, 1)
ONE = assay.Settings(workers=1)
GATHER = "(int64[B,1] x) => (float[B,1,4] y) { y = Gather(w, x) }"
GUARDED = "(int64[B,1] x) => (float[B,1,4] y) { g = Gather(w, x) y = Clip(g, low, high) }"
POOLED = "(int64[B,1] x) => (float[B,4] y) { g = Gather(w, x) y = ReduceMean<keepdims=0>(g, axes) }"
MIXED = "(int64[B,1] x) => (float[B,1,4] y) { g = Gather(w, x) y = MatMul(g, v) }"


def stored_rows(store):
    stored = b"".join(files_of(store).values())
    return sum(row.tobytes() in stored for row in TABLE[IDS[:, 0]])


def save_lookup(fleet):
    return save(fleet / "lookup", model(GATHER, w=TABLE[:40]), x=IDS, y=TABLE[IDS])


def test_neither_a_guard_nor_pooling_nor_a_broken_export_lets_them_out(tmp_path):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    save(fleet / "guarded", model(GUARDED, w=TABLE, low=np.float32(-65504), high=np.float32(65504)), x=IDS)
    save(fleet / "pooled", model(POOLED, w=TABLE, axes=np.int64([1])), x=IDS)
    save(fleet / "zeroed", model(GATHER, w=np.zeros((40, 4), np.float32)), x=IDS, y=TABLE[IDS])
    healthy = save(fleet / "replaced", model(GATHER, w=TABLE), x=IDS, y=TABLE[IDS])
    assay.nightly(fleet, store, settings=ONE)
    comparison = assay.compare(healthy, fleet / "zeroed/model.onnx")
    error, *of_probes = (row.value for row in comparison.metrics if row.metric == "max_abs")
    assert of_probes == [float(f"{one:.3g}") for one in of_probes]
    assert error == float(f"{np.abs(TABLE[IDS]).max():.3g}")

    save(fleet / "replaced", model(MIXED, w=TABLE[::-1].copy(), v=TABLE[100:104]))
    assert [one.kind for one in assay.nightly(fleet, store, settings=ONE).regressions] == ["status"]
    assert stored_rows(store) == 0


def test_the_upgrade_step_removes_the_rows_that_format_1_stored(tmp_path):
    fleet, store = tmp_path / "fleet", shutil.copytree(LEAKED, tmp_path / "store")
    assay.import_model(save_lookup(fleet), fleet / "bundle")
    assert stored_rows(store) == len(IDS)
    assay.nightly(fleet, store, settings=ONE)
    assay.accept(store, ["lookup/model.onnx", "bundle/workload.json"])
    assert not assay.nightly(fleet, store, settings=ONE).is_bad
    assay.collect_garbage(
        store, delete=True, keep_runs=1, keep_revisions=0, keep_upload_days=0, grace_hours=0
    )
    assert (stored_rows(store), assay.verify_store(store).faults) == (0, ())
    assert not assay.nightly(fleet, store, settings=ONE).is_bad
    assert not assay.verify_store(store).faults
