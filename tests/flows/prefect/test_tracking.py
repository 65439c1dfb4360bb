import json
import os
import sqlite3
import subprocess
import sys

import pytest

from assay.flows.prefect.tracking import run_flow
from tests.fleets import X, save

SCRIPT = """
import logging, sys, threading
import assay
from assay.flows.prefect import progress
from assay.flows.prefect.tracking import run_flow

def check(track):
    def work():  # Like a thread of Dask's, it has no Prefect context.
        logging.getLogger("assay.tasks.example").info("Began %s.", "a\\nb")
        for done in range(1001):
            track.progress("counted", done, 2000)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()

def refuse(*_, **__):
    raise OSError

assay.nightly(*sys.argv[1:], settings=assay.Settings(prefect=True, workers=1))
assay.make_report(sys.argv[2], prefect=True)
run_flow("example", "threads", check, embedded=True)
progress.create_progress_artifact = refuse
run_flow("example", "refused", check, embedded=True)
"""


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Queries Prefect's database. One process runs every flow, since the embedded server is slow to start."""
    folder = tmp_path_factory.mktemp("tracking")
    save(folder / "fleet", x=X, y=X)
    command = [sys.executable, "-c", SCRIPT, folder / "fleet", folder / "store"]
    subprocess.run(command, env={**os.environ, "PREFECT_HOME": str(folder / "prefect")}, check=True)
    database = sqlite3.connect(folder / "prefect/prefect.db")
    yield lambda query: database.execute(query).fetchall()
    database.close()


def test_the_nightly_and_the_report_leave_their_summary_as_an_artifact(ask):
    artifacts = ask("select key, data from artifact where type = 'markdown' order by created")
    assert [key for key, _ in artifacts] == ["assay-nightly", "assay-report"]
    assert all(json.loads(data).startswith("# Assay: 1 bad model") for _, data in artifacts)


def test_a_line_from_a_thread_reaches_the_log_of_its_flow_run(ask):
    runs = "log join flow_run on flow_run.id = flow_run_id"
    assert ask(f"select flow_run.name, message from {runs} where log.name like '%example' order by 1") == [
        ("refused", r"Began a\nb."),
        ("threads", r"Began a\nb."),
    ]
    assert ask("select count(*) from log where message = 'Began the phase record.'") == [(1,)]


def test_many_reports_of_progress_make_one_artifact_with_the_last_figures(ask):
    assert ask(
        "select type, cast(data as real), description from artifact where description like 'counted%'"
    ) == [("progress", 50, "counted: 1,000 of 2,000")]


def test_a_refused_artifact_costs_no_verdict(ask):
    assert ask("select state_type from flow_run where name = 'refused'") == [("COMPLETED",)]


def test_untracked_a_phase_runs_and_progress_goes_nowhere():
    def body(track):
        track.progress("check", 1, 2)
        return track("check", lambda: "verdict")

    assert run_flow("example", "untracked", body, embedded=False) == "verdict"
