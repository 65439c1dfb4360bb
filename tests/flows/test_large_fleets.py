"""What lets a large fleet fit the coordinator changes nothing that a user sees."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import assay
from assay.cli.tables import show_run
from assay.flows.nightly import run_night
from assay.flows.prefect.states import state_of
from assay.report.markdown import render_markdown
from assay.report.message import new_regressions_message
from assay.report.records import report_of
from assay.storage.store import blob_key
from tests.fleets import X, model, save, write

SCALED = "(float[N,3] x) => (float[N,3] y) { y = Mul(x, w) }"


def scaled(factor):
    return model(SCALED, w=np.float32([1.5, 2.5, factor]))


@pytest.fixture
def in_small_parts(monkeypatch):
    monkeypatch.setattr("assay.shelf._MOST_IN_MEMORY", 1)
    monkeypatch.setattr("assay.shelf._BYTES_A_WRITE", 1)
    monkeypatch.setattr("assay.storage.metrics_table._MODELS_IN_A_ROW_GROUP", 2)
    monkeypatch.setattr("assay.tasks.cache.published._KEYS_AT_ONCE", 3)


def test_a_night_on_disk_and_in_parts_is_reused_whole_but_for_a_lost_blob(tmp_path, in_small_parts):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    for number in range(5):
        save(fleet / str(number), x=X + number, y=2 * (X + number))
    first = assay.nightly(fleet, store)
    (store / blob_key(first.models[3].workload)).unlink()
    second = assay.nightly(fleet, store)
    assert [one.cached for one in second.models] == [True, True, True, False, True]
    assert second == assay.load_run(store)
    assert [one.examples for one in second.models] == [one.examples for one in first.models]
    tables = (
        pq.read_table(
            store / run.metrics,
            columns=["model", "metric", "value"],
            filters=[("comparison", "!=", "history")],
        )
        for run in (first, second)
    )
    assert next(tables).equals(next(tables))
    assert (pq.ParquetFile(store / second.metrics).num_row_groups, assay.verify_store(store).faults) == (
        3,
        (),
    )


def test_a_run_in_brief_reads_as_the_whole_run_does(tmp_path, capsys):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    for name in ("drifts", "goes", "paired"):
        save(fleet / name, scaled(3))
    save(fleet / "paired", scaled(3), name="model_fp16.onnx")
    save(fleet / "agrees", x=X, y=2 * X)
    save(fleet / "fails", x=X, y=X)
    save(
        fleet / "unsupported", model("(float[3] x) => (float[3] y) { y = own.Op(x) }", imports=', "own" : 1')
    )
    write(fleet / "invalid/model.onnx", "no model")
    assay.nightly(fleet, store)
    save(fleet / "drifts", scaled(4))
    (fleet / "goes/model.onnx").unlink()
    brief, whole = run_night(fleet, store, assay.Settings(), full=False, in_brief=True), assay.load_run(store)

    def told(run):
        show_run(run, str(store))
        forms = capsys.readouterr().out, render_markdown(report_of(run)), new_regressions_message(run)
        return *forms, run.exit_code, state_of(run).message

    assert told(brief) == told(whole)
    assert (len(whole.regressions), any(one.examples for one in brief.models)) == (2, False)
