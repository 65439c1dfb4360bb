"""What a release stored opens, whole, in every later one. Never rewrite the files in fixtures/format-1.

The store has two uploaded sources. `tag:private` had one night with publish_samples off. `tag:fleet` had two;
before the second, `broken` and `retrained` got their weight transposed, and `retrained` was then accepted.
"""

import shutil
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

import assay
from tests.fleets import X, files_of, model, save

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

FROZEN = Path(__file__).parent / "fixtures" / "format-1"
W = np.float32([[0.5, 1, 2], [3, 0.25, 5], [6, 7, 0.75]])
MATMUL = "(float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }"


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(FROZEN / "store", tmp_path / "store")


def test_the_store_is_whole_and_gc_finds_nothing_to_take(store):
    assert not assay.verify_store(store).faults
    assay.collect_garbage(store, delete=True, grace_hours=0)
    assert files_of(store) == files_of(FROZEN / "store")
    assert not assay.verify_store(store).faults


def test_its_runs_metrics_and_acceptance_are_read(store, tmp_path):
    runs = [assay.load_run(store, path.stem) for path in sorted((store / "runs").iterdir())]
    assert [(len(run.models), len(run.regressions)) for run in runs] == [(1, 0), (5, 0), (5, 2)]
    assert set(pq.read_table(store / "metrics")["run_id"].to_pylist()) == {run.run_id for run in runs}
    assert [result.status for result in runs[-1].models] == ["regressed"] * 2 + ["pass"] * 3
    report = assay.make_report(store, html=tmp_path / "page.html")
    assert [regression.model for regression in report.regressions] == ["broken/model.onnx"]
    assert "release team" in (tmp_path / "page.html").read_text()


def test_its_uploads_download(store, tmp_path):
    assert not assay.download("tag:fleet", store, tmp_path / "tree").failures
    np.testing.assert_array_equal(np.load(tmp_path / "tree/linear/samples.npz")["y"], X @ W)
    assert assay.check(tmp_path / "tree/bundle", store=store).valid


def test_a_new_night_carries_its_history_on(store):
    run = assay.nightly("tag:fleet", store, full=True)
    assert [result.status for result in run.models] == ["regressed"] + ["pass"] * 4
    assert [(one.model, one.kind, one.cause) for one in run.regressions] == [
        ("broken/model.onnx", "drift", "model")
    ]


@pytest.mark.parametrize("lost", [None, "history", "runs"])
def test_a_night_migrates_it_with_its_history_acceptance_uploads_and_tags(store, tmp_path, lost):
    shutil.rmtree(store / lost) if lost else None
    before = files_of(store)
    assay.download("tag:fleet", store, tmp_path / "moved")
    run = assay.nightly(tmp_path / "moved", store)
    (regression,) = run.regressions
    assert (regression.model, regression.since) == ("broken/model.onnx", "20261225T102155074Z-675208")
    assert regression.accepted_run == "20261225T102149774Z-ad01b2"
    assert run.fleet == ("c843274a1ce67574" if lost == "runs" else "tag:fleet")

    after = files_of(store)
    assert [key for key in before if after[key] != before[key]] == ["format.json"]
    assert after["format.json"] == b'{"format": 2}\n'
    assert [one.model for one in assay.nightly("tag:fleet", store).regressions] == [regression.model]
    assert not assay.download("tag:private", store, tmp_path / "private").failures
    assert lost or not assay.verify_store(store).faults
    query = f"SELECT count(DISTINCT run_id) FROM read_parquet('{store}/metrics/*/*', union_by_name = true)"
    assert duckdb.sql(query).fetchall() == [(5,)]


def test_its_history_is_not_rebuilt_from_runs_that_cannot_tell_it(store):
    shutil.rmtree(store / "history")
    with pytest.raises(assay.StorageError, match="Nothing was removed"):
        assay.collect_garbage(store, delete=True, grace_hours=0)
    (store / "runs/20261225T102149774Z-ad01b2.json").unlink()
    with pytest.raises(assay.StorageError, match=r"cannot rebuild them for broken/model.onnx\. "):
        assay.nightly("tag:fleet", store)


@pytest.mark.parametrize(("scale", "kinds"), [(1 + 1e-6, []), (1.01, ["drift"])])
def test_its_sketches_still_measure_drift(store, tmp_path, scale, kinds):
    save(tmp_path / "fleet", model(MATMUL, w=np.float32(W * scale)), x=-X)
    assay.upload([tmp_path / "fleet"], store, tag="private")
    run = assay.nightly("tag:private", store, settings=assay.Settings(publish_samples=False))
    assert [regression.kind for regression in run.regressions] == kinds


def test_the_bundle_keeps_its_digests_and_runs(tmp_path):
    report = assay.check(FROZEN / "bundle")
    assert report.findings == ()
    assert report.revision_digest == "sha256:49a150406a05b9565d54937518847ef22fccfd0e22693dd97cde61d089a6f49a"
    assert report.contract_digest == "sha256:57b4ab279fd89a1f253eebbcec44ce5c109d7b99c01ec847454d4dde749a56ad"
    assert assay.run(FROZEN / "bundle").status == "pass"
    assay.export_model(FROZEN / "bundle", tmp_path / "model.onnx")
    np.savez(tmp_path / "samples.npz", x=X, y=X @ W)
    assert assay.run(tmp_path / "model.onnx").status == "pass"
