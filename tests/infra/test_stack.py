"""MinIO, Prefect, a Dask scheduler and two workers, each a process on loopback. The tests share one stack."""

import json
import os
import platform
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import boto3
import httpx
import numpy as np
import psutil
import pytest
from distributed import Client

import assay
from assay.flows.prefect.server import prefect_server
from tests.fleets import ENDLESS, X, files_of, model, save, write
from tests.minio import find_minio, free_port
from tests.runtime.faults import ends
from tests.storage.proxy import running_proxy

SCRIPT = Path(__file__).resolve().parents[2] / "infra/local_stack.py"
CRASHING = "(int32[1] a, int32[1] b) => (int32[1] y) { y = Div(a, b) }"
# The least integer divided by -1 traps on x86 alone.
TRAPS = platform.machine() in ("x86_64", "AMD64")
HUNGRY = """(float[N,3] x) => (float y) {
    extent = Constant<value = int64[1] {400000000}>()
    first = ReduceSum<keepdims = 0>(x)
    all = Expand(first, extent)
    y = ReduceMax<keepdims = 0>(all)
}"""
SETTINGS = """
[models.hanging]
timeout = 2
[models.hungry]
memory_limit = "400 MB"
"""


@dataclass
class Stack:
    folder: Path
    variables: dict
    processes: dict
    prefect: httpx.Client
    dask: Client
    exits: ExitStack
    """It closes after the stack has stopped."""

    def put(self, folder, prefix):
        keys = [self.variables[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
        client = boto3.Session(*keys).client("s3", endpoint_url=self.variables["AWS_ENDPOINT_URL"])
        for name, content in files_of(folder).items():
            client.put_object(Bucket="models", Key=f"{prefix}/{name}", Body=content)

    def ask(self, path, body=None):
        """Prefect answers 503 while its database is busy."""

        def answer():
            response = self.prefect.request("GET" if body is None else "POST", path, json=body)
            return response.status_code != 503 and response

        return until(answer).raise_for_status().json()

    def deployment(self, flow):
        return self.ask(f"/deployments/name/assay-{flow}/assay")

    def trigger(self, flow, **parameters):
        path = f"/deployments/{self.deployment(flow)['id']}/create_flow_run"
        return self.ask(path, {"parameters": parameters})["id"]

    def ended(self, run):
        found = self.ask(f"/flow_runs/{run}")
        return found if found["state_type"] in ("COMPLETED", "FAILED", "CRASHED") else None

    def executing(self):
        """The workers that hold a model. The name of a task says which."""
        busy = self.dask.processing().items()
        return [address for address, keys in busy if any("model.onnx" in key for key in keys)]

    def command(self, *arguments):
        untracked = {name: value for name, value in self.variables.items() if name != "PREFECT_API_URL"}
        return subprocess.Popen(
            [sys.executable, "-m", "assay", *arguments],
            env=os.environ | untracked,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )


def until(condition):
    deadline = time.monotonic() + 300
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.2)
    return outcome


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    find_minio()
    folder = tmp_path_factory.mktemp("stack")
    write(folder / "settings.toml", SETTINGS)
    # The first worker finds a GPU, on which CUDA does not work.
    write(folder / "bin/nvidia-smi", "#!/bin/sh\necho '0, GPU-pretended'\n").chmod(0o755)
    environment = os.environ | {
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        "PREFECT_UI_ENABLED": "false",
        "TMPDIR": str(tmp_path_factory.mktemp("scratch")),
    }
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    ports = [f"--{service}-port={free_port()}" for service in ("minio", "scheduler", "prefect")]
    # Leap days, so that no scheduled run comes between.
    serving = ["--config", folder / "settings.toml", "--cron=0 2 29 2 *", "--report-cron=0 7 29 2 *"]
    command = [sys.executable, SCRIPT, folder, *ports, "--", *serving, "--retries=1", "--retry-seconds=0"]
    with (
        ExitStack() as exits,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as script,
    ):
        try:
            processes = {}
            while started := re.match(r"(\S+) runs as process (\d+)", script.stdout.readline()):
                processes[started[1]] = psutil.Process(int(started[2]))
            assert (folder / "env").exists(), {log.name: log.read_text() for log in folder.glob("*.log")}
            variables = dict(re.findall(r"export (\w+)=(.*)", (folder / "env").read_text()))
            with (
                httpx.Client(base_url=variables["PREFECT_API_URL"], timeout=60) as prefect,
                Client(variables["ASSAY_SCHEDULER"], set_as_default=False) as dask,
            ):
                yield Stack(folder, variables, processes, prefect, dask, exits)
            everything = psutil.Process(script.pid).children(recursive=True)
        finally:
            script.terminate()
    assert all(map(ends, everything))


def test_nothing_listens_beyond_loopback(stack):
    family = [one for service in stack.processes.values() for one in (service, *service.children(True))]
    sockets = [one for process in family for one in process.net_connections() if one.status == "LISTEN"]
    assert {one.laddr.ip for one in sockets} - {"::1"} == {"127.0.0.1"}


def test_the_flows_are_deployed_with_their_schedules_and_one_run_at_a_time(stack):
    found = {flow: stack.deployment(flow) for flow in ("nightly", "report", "upload")}
    crons = {flow: [one["schedule"]["cron"] for one in found[flow]["schedules"]] for flow in found}
    assert crons == {"nightly": ["0 2 29 2 *"], "report": ["0 7 29 2 *"], "upload": []}
    assert found["nightly"]["global_concurrency_limit"]["limit"] == 1
    assert stack.variables["AWS_SECRET_ACCESS_KEY"] not in json.dumps(found)


def test_doctor_warns_of_a_prefect_server_that_keeps_its_leases_in_memory(stack, checkup, monkeypatch):
    from prefect.settings import temporary_settings

    def as_by_default(request):
        """The spaces keep the body's length."""
        reply = proxy.forward(replace(request, headers=request.headers | {"Accept-Encoding": "identity"}))
        return replace(reply, body=reply.body.replace(b'storage.filesystem"', b'storage.memory"    '))

    with running_proxy(stack.prefect.base_url.port) as proxy:
        monkeypatch.setenv("PREFECT_API_URL", url := f"{proxy.endpoint}/api")
        with temporary_settings({"api.url": url}):
            assert checkup("prefect").health == "ok"
            proxy.answer = as_by_default
            assert checkup("prefect").health == "warning"


def test_a_gpu_worker_is_pinned_and_device_cuda_names_it_when_cuda_fails_there(stack, tmp_path):
    workers = stack.dask.scheduler_info()["workers"]
    visible = stack.dask.run(os.getenv, "CUDA_VISIBLE_DEVICES")
    pins = {visible[address]: facts["resources"].get("GPU") for address, facts in workers.items()}
    assert pins == {"GPU-pretended": 1, "": None}
    save(tmp_path / "fleet")
    settings = assay.Settings(scheduler=stack.variables["ASSAY_SCHEDULER"], device="cuda")
    with pytest.raises(assay.UsageError, match=r"no GPU worker on which CUDA works.*-gpu0 .*not usable"):
        assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=settings)


def test_ctrl_c_ends_the_sandboxes_on_the_workers(stack, tmp_path):
    save(tmp_path / "fleet", model(ENDLESS), x=X)
    with stack.command(
        "nightly", tmp_path / "fleet", "--store", tmp_path / "store", "--device=cpu"
    ) as nightly:
        until(stack.executing)
        family = [one for name in ("worker-0", "worker-1") for one in stack.processes[name].children(True)]
        sandboxes = [one for one in family if "assay.runtime.sandbox." in " ".join(one.cmdline())]
        nightly.send_signal(signal.SIGINT)
        assert (nightly.stderr.read().splitlines()[-1], nightly.wait()) == ("assay: Stopped.", 130)
    assert sandboxes
    assert all(map(ends, sandboxes))


def test_two_nightlies_share_the_workers_and_a_store(stack, tmp_path, monkeypatch):
    for number in range(6):
        save(tmp_path / str(number), x=X + number, y=2 * (X + number))
    stack.put(tmp_path, "shared")
    arguments = "nightly", "s3://models/shared", "--store", "s3://assay/shared", "--json", "--device=cpu"
    with stack.command(*arguments) as first, stack.command(*arguments) as second:
        runs = [json.loads(nightly.communicate()[0]) for nightly in (first, second)]
    assert [[one["status"] for one in run["models"]] for run in runs] == 2 * [6 * ["pass"]]
    assert {one["version"] for run in runs for one in run["models"]} == {"r1"}
    enter(stack, monkeypatch)
    assert assay.verify_store("s3://assay/shared").faults == ()


def enter(stack, monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, stack.variables[name])


def test_the_deployed_nightly_loses_a_worker_and_agrees_with_a_local_run(stack, tmp_path, monkeypatch):
    """It kills a worker for good, so it comes after the other tests that need workers."""
    fleet, source = tmp_path / "fleet", "s3://models/prod"
    for number in range(12):
        save(fleet / f"good-{number:02}", x=X + number, y=2 * (X + number))
    save(fleet / "wrong", x=X, y=3 * X)
    save(fleet / "hanging", model(ENDLESS), x=X)
    save(fleet / "hungry", model(HUNGRY), x=X)
    save(fleet / "crashing", model(CRASHING), a=np.int32([-(2**31)]), b=np.int32([-1]))
    enter(stack, monkeypatch)
    save(tmp_path / "before/wrong", x=X, y=2 * X)
    stack.put(tmp_path / "before", "prod")
    assay.nightly(source, stack.variables["ASSAY_STORE"], settings=assay.Settings(workers=1))
    stack.put(fleet, "prod")

    run, doomed = stack.trigger("nightly", source=source), stack.trigger("upload", paths=["/no/such/folder"])
    name = stack.dask.scheduler_info()["workers"][until(stack.executing)[0]]["name"]
    (victim,) = [process for process in stack.processes.values() if f"-{process.pid}-" in name]
    for process in (victim, *victim.children()):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    local = assay.nightly(
        fleet, tmp_path / "store", settings=assay.load_settings(stack.folder / "settings.toml")
    )
    flow_run = until(lambda: stack.ended(run))

    served = assay.load_run(stack.variables["ASSAY_STORE"])
    verdicts = [(one.model, one.status, one.message) for one in served.models]
    assert verdicts == [(one.model, one.status, one.message) for one in local.models]
    bad = {one.model.partition("/")[0]: one.message for one in served.models if one.status != "pass"}
    assert "crashed" in bad.pop("crashing", "") or not TRAPS
    assert (len(verdicts), sorted(bad)) == (16, ["hanging", "hungry", "wrong"])
    assert "timed out" in bad["hanging"]
    assert "memory limit" in bad["hungry"]
    assert any("left during the run" in warning and name in warning for warning in served.warnings)

    state = flow_run["state"]
    assert (flow_run["name"], flow_run["run_count"]) == (served.run_id, 1)
    assert (state["type"], state["name"]) == ("FAILED", "Regressed")
    assert state["message"] == "1 regression: wrong/model.onnx"
    (artifact,) = stack.ask("/artifacts/filter", {"artifacts": {"key": {"any_": ["assay-nightly"]}}})
    assert artifact["flow_run_id"] == run
    assert "1 regression" in artifact["data"]
    retried = until(lambda: stack.ended(doomed))
    assert (retried["state_name"], retried["run_count"]) == ("Failed", 2)


def is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def test_a_slot_that_was_taken_when_the_server_was_killed_is_freed(stack, monkeypatch):
    home, port = stack.folder / "prefect", stack.prefect.base_url.port
    create = f"/deployments/{stack.deployment('report')['id']}/create_flow_run"

    def claims_the_slot():
        """As the runner does before it starts a process. This run is not due, so it starts none."""
        later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}
        run = stack.ask(create, {"state": later})["id"]
        return stack.ask(f"/flow_runs/{run}/set_state", {"state": {"type": "PENDING"}})["status"] == "ACCEPT"

    assert claims_the_slot()
    (server,) = [one for one in stack.processes["serve"].children() if "start" in one.cmdline()]
    server.kill()
    until(lambda: is_free(port))
    # In place of the five minutes that the lease has left.
    for file in (home / "concurrency_leases").glob("*.json"):
        file.write_text(re.sub(r'"\d{4}-\d\d-\d\dT', '"2000-01-01T', file.read_text()))

    for name, value in {
        "HOME": home,
        "UI_ENABLED": "false",
        "SERVER_SERVICES_REPOSSESSOR_LOOP_SECONDS": 1,
    }.items():
        monkeypatch.setenv(f"PREFECT_{name}", str(value))
    stack.exits.enter_context(prefect_server(port, home))
    until(lambda: stack.deployment("report")["global_concurrency_limit"]["active_slots"] == 0)
    assert claims_the_slot()
