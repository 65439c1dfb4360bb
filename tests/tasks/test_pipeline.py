"""One task takes a model from checkout to publish, after the task that has its baseline."""

import logging
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

import assay
from assay import ModelSettings, Settings
from assay.errors import RunError
from assay.storage.backends.locations import open_backend
from assay.storage.history import every_ledger
from assay.storage.store import Store
from assay.tasks.ingest.discovery import discover
from assay.tasks.pipeline import check_batch
from assay.tasks.plan import plan, with_history
from assay.tasks.records import FleetModel, Job
from assay.tasks.rivals import with_rivals
from assay.tasks.worker.workspace import close_workspace
from tests.fleets import X, files_of, model, save, upload

pytestmark = pytest.mark.usefixtures("warm_sandboxes")


def scaled(factor):
    return model("(float[N,3] x) => (float[N,3] y) { y = Mul(x, w) }", w=np.float32(factor))


def planned(**baselines):
    """The ids of each piece of work, and those of the work that it needs."""
    models = [FleetModel(id=name, kind="onnx", key=name, baseline=other) for name, other in baselines.items()]
    work = plan(models, {}, {})
    return [(one.name, [work[need].name for need in one.needs]) for one in work]


def test_a_variant_needs_its_baseline_and_nothing_else():
    assert planned(int4="int8", int8="float", float=None, other=None, stray="absent") == [
        ("float", []),
        ("other", []),
        ("stray", []),
        ("int8", ["float"]),
        ("int4", ["int8"]),
    ]


def test_a_cycle_of_baselines_is_cut():
    assert planned(a="b", b="a") == [("a", []), ("b", ["a"])]


def test_models_that_share_samples_are_checked_apart_and_one_that_kills_workers_costs_no_other(tmp_path):
    for name in ("x/a", "x/b", "x/killer", "y/a", "y/killer"):
        save(tmp_path / name[0], scaled(2), name=f"{name[2:]}.onnx", x=X, y=2 * X)

    def spread(step, job, work):
        done = (RunError("died") if "killer" in one.name else step(job, [one.item], [])[0] for one in work)
        return dict(enumerate(done))

    source = open_backend(str(tmp_path))
    job = Job(run_id=tmp_path.name, started_at=datetime.now(UTC), source=source, settings=Settings())
    try:
        work = plan(with_rivals(job, spread, discover(source.list()).models), {}, {})
    finally:
        close_workspace(job.run_id)
    assert {one.name: (one.item.model.rivalled_samples, bool(one.item.model.problem)) for one in work} == {
        "x/a.onnx": ({"samples.npz"}, False),
        "x/b.onnx": ({"samples.npz"}, False),
        "x/killer.onnx": (set(), True),
        "y/a.onnx": (set(), False),
        "y/killer.onnx": (set(), True),
    }


def test_models_that_are_each_others_baseline_are_both_judged(tmp_path):
    save(tmp_path / "fleet/a", scaled(2), x=X)
    save(tmp_path / "fleet/b", scaled(-2), x=X)
    limits = {
        one: ModelSettings(baseline=f"{other}/model.onnx", fidelity="cosine >= 0.9")
        for one, other in ("ab", "ba")
    }
    run = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=Settings(models=limits, workers=1))
    assert [(one.status, one.baseline.model, one.version) for one in run.models] == [
        ("fail", "b/model.onnx", "r1"),
        ("fail", "a/model.onnx", "r1"),
    ]


def test_with_no_cache_each_model_is_still_converted_once(tmp_path, minio, bucket, caplog):
    save(tmp_path / "m", scaled(2), x=X)
    save(tmp_path / "m", scaled(2.001), name="model_new.onnx")
    upload(minio, f"{bucket}/fleet", tmp_path)
    with caplog.at_level(logging.INFO, "assay"):
        run = assay.nightly(f"{bucket}/fleet", f"{bucket}/store", settings=Settings(cache_size=0, workers=1))
    assert [(one.status, one.version) for one in run.models] == 2 * [("pass", "r1")]
    assert Counter(line for line in caplog.messages if line.startswith("Check")) == {
        "Checking m/model.onnx: convert": 1,
        "Checking m/model.onnx: execute": 1,
        "Checked m/model.onnx: pass": 1,
        "Checking m/model_new.onnx: convert": 1,
        "Checking m/model_new.onnx: execute": 1,
        "Checking m/model_new.onnx: baseline m/model.onnx": 1,
        "Checked m/model_new.onnx: pass": 1,
    }


@pytest.mark.parametrize("has_sink", [False, True])
def test_history_judges_and_only_the_sink_is_written(tmp_path, has_sink):
    save(tmp_path / "fleet", scaled(2), x=X)
    assay.nightly(tmp_path / "fleet", tmp_path / "history", settings=Settings(workers=1))
    save(tmp_path / "fleet", scaled(3), x=X + 1)
    save(tmp_path / "fleet", scaled(3), name="model_new.onnx")
    before, history, source = (
        files_of(tmp_path / "history"),
        Store.open(tmp_path / "history"),
        tmp_path / "fleet",
    )

    source = open_backend(str(source))
    job = Job(
        run_id=tmp_path.name, started_at=datetime.now(UTC), source=source, settings=Settings(), fleet="f"
    )
    job = replace(job, history=history, sink=Store.open(tmp_path / "sink") if has_sink else None)
    (ledger,) = every_ledger(history)
    changed, variant = plan(with_history(job, ledger, discover(source.list()).models), ledger.models, {})
    try:
        (first,) = check_batch(job, [changed.to_send()], [])
        (second,) = check_batch(job, [variant.to_send()], [first])
    finally:
        close_workspace(job.run_id)

    drifted, compared = first.result, second.result
    assert "differs from the accepted one" in drifted.drift
    assert {one.value for one in compared.baseline.agreements} == {300}
    assert files_of(tmp_path / "history") == before
    assert (drifted.version, (tmp_path / "sink/blobs").exists()) == (
        ("r1", True) if has_sink else (None, False)
    )
