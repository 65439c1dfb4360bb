"""A regressed model reads as regressed in every form."""

import re
import shutil
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

import assay
from tests.history.nights import plant, statuses

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

MANUAL = Path(__file__).parents[2] / "docs" / "guides" / "query-the-history.md"


def test_every_form_says_regressed_until_it_is_accepted(shell, fleet, store, tmp_path, monkeypatch):
    shell.night(plant(fleet))
    shutil.rmtree(plant(fleet, broken="a") / "c")
    first, again = shell.night(fleet)[1], shell.night(fleet)[1]
    for run in (first, again, shell("report", "--html", tmp_path / "page.html")[1]):
        assert list(statuses(run).items()) == [("a", "regressed"), ("b", "pass")]
        assert run["models"][0]["message"] == run["regressions"][0]["message"]
    assert (again["models"][0]["cached"], again["models"][0]["if_accepted"]["status"]) == (True, "pass")
    assert assay.load_run(store).models[0].status.is_bad
    page = (tmp_path / "page.html").read_text()
    assert "<title>Assay: 2 regressions</title>" in page
    assert '<li data-status="regressed" data-count="2">' in page

    rows = pq.read_table(store / "metrics", filters=[("run_id", "==", again["run_id"])]).to_pylist()
    assert {(row["model"][0], row["status"], row["regression_kind"]) for row in rows} == {
        ("a", "regressed", "drift"),
        ("b", "pass", None),
        ("c", "regressed", "missing"),
    }
    monkeypatch.chdir(tmp_path)
    query, *_ = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    found = duckdb.sql(f"SELECT model, kind, cause, event, since, nights FROM ({query})").fetchall()
    assert sorted(found) == [
        ("a/model.onnx", "drift", "model", "the model's file changed", first["run_id"], 2),
        ("c/model.onnx", "missing", "model", "the model is gone", first["run_id"], 2),
    ]

    shell("accept")
    for code, run in (shell("report"), shell.night(fleet)):
        assert (code, statuses(run)) == (0, {"a": "pass", "b": "pass"})
