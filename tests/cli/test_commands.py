import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from tests.fleets import ENDLESS, X, files_of, model, save, tar_gz, upload, write
from tests.runtime.faults import ends

COMMAND = [sys.executable, "-m", "assay"]


def assay(*arguments, **environment):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize(("reference", "status", "code"), [(2 * X, "pass", 0), (X, "fail", 1)])
def test_the_nightly_prints_only_json_and_exits_by_its_verdict(tmp_path, reference, status, code):
    save(tmp_path / "fleet", x=X, y=reference)
    done = assay("nightly", tmp_path / "fleet", "--json", "--workers", 1, ASSAY_STORE=str(tmp_path / "store"))
    run = strict_json(done.stdout)
    expected = {"model": "model.onnx", "status": status, "compared": True, "cached": False}
    assert (done.returncode, run["regressions"]) == (code, [])
    assert run["models"][0].items() >= expected.items()
    assert json.loads((tmp_path / "store/runs" / f"{run['run_id']}.json").read_text()) == run


def test_verbose_logs_the_phases_with_their_times_and_leaves_the_json_alone(tmp_path):
    write(tmp_path / "files/a.txt", b"abc")
    arguments = ("upload", tmp_path / "files", "--store", tmp_path / "store", "--json")
    done = assay(*arguments, "--verbose", ASSAY_WEBHOOK="http://127.0.0.1:9/hunter2")
    assert strict_json(done.stdout)["bytes_sent"] == 3
    assert re.search(r"^\d{4}-\d\d-\d\d [\d:,]+ Began the phase send\.$", done.stderr, re.MULTILINE)
    assert "hunter2" not in done.stderr
    assert "Began" not in assay(*arguments).stderr


def test_help_imports_no_command_and_a_command_imports_nothing_slow_for_its_own():
    script = (
        "import sys; from assay.cli.arguments import build_parser;"
        "build_parser(['--help']); assert 'assay.cli.commands' not in sys.modules;"
        "build_parser(); assert not {'numpy', 'rich', 'msgspec'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_models_name_stays_text_in_the_terminal(tmp_path):
    write(tmp_path / "fleet" / "[red]:smile:\x1b[2J\n.onnx", b"")
    done = assay("nightly", tmp_path / "fleet", "--store", tmp_path / "store")
    assert r"[red]:smile:\x1b[2J\n.onnx" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nightly {0}/absent --store {0}/store", "does not exist"),
        ("nightly {0}/bare --store {0}/store", "holds no model"),
        ("nightly {0}/fleet", "--store"),
        ("nightly {0}/fleet --store {0}/store --timeout soon", "number of seconds"),
        ("nightly {0}/fleet --store {0}/store --config {0}/bare/assay.toml", "Did you mean 'workers'"),
        ("nightly {0}/fleet --store {0}/store --scheduler nonsense://here", "No Dask scheduler"),
        ("nightly {0}/fleet --store {0}/store --colour", "unrecognized"),
        ("nightly s3://bucket --store {0}/store", "127.0.0.1:9"),
        ("run {0}/fleet", "holds 2 models"),
        ("run {0}/absent.onnx", "does not exist"),
        ("check {0}/absent.json", "does not exist"),
        ("import {0}/fleet/model.onnx --out {0}/bare", "in use"),
    ],
)
def test_a_job_that_cannot_be_done_exits_2_with_one_line(tmp_path, arguments, words):
    save(tmp_path / "fleet")
    save(tmp_path / "fleet", name="other.onnx")
    write(tmp_path / "bare/assay.toml", "wokers = 2")
    done = assay(*(argument.format(tmp_path) for argument in arguments.split()), "--json")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
    assert words in done.stderr


@pytest.mark.parametrize(
    ("suffix", "environment", "words"),
    [("-typo", {}, "-typo"), ("", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, "secret")],
)
def test_a_wrong_bucket_or_credential_exits_2_with_one_line(tmp_path, bucket, suffix, environment, words):
    done = assay("nightly", bucket + suffix, "--store", tmp_path, **environment)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert words in done.stderr.lower()
    assert "hunter2" not in done.stderr


def test_a_prefect_api_that_is_down_exits_2_with_one_line(tmp_path):
    save(tmp_path / "fleet")
    write(
        tmp_path / "profiles.toml", 'active = "a"\n[profiles.a]\nPREFECT_API_URL = "http://127.0.0.1:9/api"'
    )
    done = assay("nightly", tmp_path / "fleet", "--store", tmp_path / "store", PREFECT_HOME=str(tmp_path))
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert "Prefect API at 127.0.0.1:9" in done.stderr


def test_prefect_shows_the_phases_the_progress_and_the_log(tmp_path):
    save(tmp_path / "fleet", x=X, y=X)
    arguments = ("nightly", tmp_path / "fleet", "--store", tmp_path / "store", "--prefect", "--json")
    done = assay(*arguments, PREFECT_HOME=str(tmp_path / "prefect"))
    run = strict_json(done.stdout)
    assert (done.returncode, run["models"][0]["status"]) == (1, "fail")
    with sqlite3.connect(tmp_path / "prefect/prefect.db") as database:
        assert database.execute("select name, state_type from flow_run").fetchall() == [
            (run["run_id"], "COMPLETED")
        ]
        tasks = database.execute("select name from task_run order by start_time").fetchall()
        assert database.execute("select data from artifact where type = 'progress'").fetchall() == [(100,)]
        assert ("Checked model.onnx: fail",) in database.execute("select message from log").fetchall()
    stages = ["ingest", "check", "record"]
    assert [name.partition("-")[0] for (name,) in tasks] == stages


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_nightly_leaves_no_process_folder_or_run(tmp_path, stop):
    save(tmp_path / "fleet", model(ENDLESS), x=X)
    (tmp_path / "tmp").mkdir()
    command = [*COMMAND, "nightly", tmp_path / "fleet", "--store", tmp_path / "store", "--verbose"]
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        assert any("Checking model.onnx: execute" in line for line in process.stderr)
        time.sleep(0.5)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        assert (process.stderr.read(), process.wait()) == ("assay: Stopped.\n", 130)
    assert children
    assert all(map(ends, children))
    assert not list((tmp_path / "tmp").glob("assay-*"))
    assert not (tmp_path / "store/runs").exists()


def test_an_upload_of_plain_files_does_without_numpy():
    code = "import sys, assay.flows.upload; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("path", ["m/model.onnx", "m", "m.tar.gz"])
def test_run_finds_the_samples_beside_a_model(tmp_path, path):
    save(tmp_path / "m", x=X, y=np.zeros_like(X))
    write(tmp_path / "m.tar.gz", tar_gz(files_of(tmp_path / "m")))
    done = assay("run", tmp_path / path, "--json")
    outcome = strict_json(done.stdout)
    metrics = {row["metric"]: row["value"] for row in outcome["metrics"]}
    assert (done.returncode, outcome["status"]) == (1, "fail")
    assert (metrics["max_abs"], metrics["max_rel"]) == (12, "Infinity")


def test_run_takes_an_s3_model_and_the_fleets_settings(tmp_path, minio, bucket):
    save(tmp_path / "team/m", x=X, y=2 * X + 0.5)
    upload(minio, f"{bucket}/fleet", tmp_path)
    config = write(tmp_path / "assay.toml", '[models."team/m"]\natol = 1\n[models.other]\natol = 0')
    done = assay("run", f"{bucket}/fleet/team/m/model.onnx", "--config", config)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        0,
        "pass model.onnx: Agrees with its references.",
    )


def test_an_imported_model_checks_and_exports_to_the_same_computation(tmp_path):
    weight = np.arange(9, dtype=np.float32).reshape(3, 3)
    source = save(
        tmp_path / "m",
        model("(float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }", w=weight),
        x=X,
        y=X @ weight,
    )
    imported = strict_json(assay("import", source, "--out", tmp_path / "bundle", "--json").stdout)
    broken = write(tmp_path / "broken.json", '{"a": 1, "a": 2}')
    done = assay("check", tmp_path / "bundle", broken, "--json")
    good, bad = map(strict_json, done.stdout.splitlines())
    assert (good["valid"], good["contract_digest"]) == (True, imported["contract_digest"])
    assert (done.returncode, bad["path"], bad["findings"][0]["code"][:5]) == (1, str(broken), "JSON.")
    source.unlink()
    assert assay("export", tmp_path / "bundle", "--out", source).returncode == 0
    assert (
        strict_json(assay("run", source, "--json").stdout).items()
        >= {"status": "pass", "compared": True}.items()
    )
