import json
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from distributed import LocalCluster

import assay
from assay import Settings, TargetSettings
from assay.cli import main
from assay.storage.backends.local.backend import LocalBackend
from assay.storage.store import Store
from tests.fleets import files_of, write

ON_CPU = Settings(device="cpu")


def by_name(diagnosis):
    return {check.name: check for check in diagnosis.checks}


def test_a_sound_machine_exits_0_and_leaves_the_store_as_it_was(tmp_path, capsys):
    Store.open(tmp_path)
    before = files_of(tmp_path), sorted(tmp_path.iterdir())
    assert main(["doctor", "--store", str(tmp_path), "--device", "cpu", "--json"]) == 0
    healths = {check["name"]: check["health"] for check in json.loads(capsys.readouterr().out)["checks"]}
    assert healths.pop("locale") in ("ok", "warning")
    assert healths == {"runtime": "ok", "store": "ok"} | dict.fromkeys(
        ["cuda", "targets", "scheduler", "prefect"], "skipped"
    )
    assert (files_of(tmp_path), sorted(tmp_path.iterdir())) == before


def test_a_bucket_keeps_its_guarantees(bucket):
    assert by_name(assay.doctor(bucket, settings=ON_CPU))["store"].health == "ok"


def test_every_fault_is_found_in_one_go_and_has_a_repair(tmp_path, monkeypatch):
    write(tmp_path / "format.json", '{"format": 99}')
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    settings = Settings(device="cuda", targets={"t": TargetSettings(provider="Nothing")})
    faults = {check.name: check for check in assay.doctor(tmp_path, settings=settings).checks if check.repair}
    faults.pop("locale", None)  # That warning depends on the machine.
    assert {name: check.health for name, check in faults.items()} == dict.fromkeys(
        ["cuda", "targets", "store"], "fault"
    )
    assert faults["store"].repair == "Upgrade Assay."


def doctor_in(environment, *flags):
    command = [sys.executable, "-m", "assay", "doctor", "--json", *flags]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=300)
    return done.returncode, {check["name"]: check for check in json.loads(done.stdout)["checks"]}


def test_silent_services_are_faults():
    code, checks = doctor_in(
        {"PREFECT_API_URL": "http://127.0.0.1:9/api"}, "--scheduler", "tcp://127.0.0.1:9"
    )
    assert (code, checks["scheduler"]["health"], checks["prefect"]["health"]) == (1, "fault", "fault")
    assert "unset PREFECT_API_URL" in checks["prefect"]["repair"]


def test_a_runtime_that_does_not_import_is_a_finding(tmp_path):
    write(tmp_path / "onnxruntime/__init__.py", "import onnxruntime.capi")
    code, checks = doctor_in({"PYTHONPATH": str(tmp_path)})
    assert (code, checks["runtime"]["health"], checks["cuda"]["health"]) == (1, "fault", "skipped")
    assert "assay doctor --install" in checks["runtime"]["repair"]


def test_a_schedulers_workers_are_examined_with_the_targets():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(
        n_workers=1, processes=False, worker_dashboard_address="127.0.0.1:0", **local
    ) as cluster:
        for provider, words in {"cpu": "has 1 usable worker", "Nothing": "has no NothingExec"}.items():
            targets = {"t": TargetSettings(provider=provider)}
            settings = Settings(device="cpu", scheduler=cluster.scheduler_address, targets=targets)
            assert words in by_name(assay.doctor(settings=settings))["scheduler"].message


@pytest.mark.parametrize(
    ("method", "stand_in", "health"),
    [
        ("list", lambda *_: iter(()), "fault"),
        (
            "create_many",
            lambda self, files: {write(self.local_path(k), v): True for k, v in files.items()},
            "warning",
        ),
    ],
)
def test_a_store_that_lacks_a_guarantee_is_told(tmp_path, monkeypatch, method, stand_in, health):
    monkeypatch.setattr(LocalBackend, method, stand_in)
    assert by_name(assay.doctor(tmp_path, settings=ON_CPU))["store"].health == health


def tiny_wheel(folder, name):
    """Like the real two, each has the same module."""
    stem = f"{name.replace('-', '_')}-1.0"
    files = {
        "onnxruntime/__init__.py": f"BUILD = {name!r}",
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{stem}.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


@pytest.mark.skipif(sys.platform != "linux", reason="the GPU build is for Linux")
def test_installing_leaves_one_whole_build_and_a_failed_download_leaves_the_old_one(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    for name in ("pip", "packaging", "lazy_loader", "assay"):
        (tmp_path / "lent").mkdir(exist_ok=True)
        (tmp_path / "lent" / name).symlink_to(Path(__import__(name).__file__).parent)
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PYTHONPATH": str(tmp_path / "lent")}

    def python(code):
        imports = "from assay.runtime.engines.ort.wheels import *"
        command = [
            tmp_path / "venv/bin/python",
            "-B",
            "-c",
            f"{imports}; {code}",
        ]
        done = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True, cwd=tmp_path)
        return done.stdout.strip() or done.stderr

    state = "import onnxruntime; print(onnxruntime.BUILD, *installed_wheels())"
    tiny_wheel(tmp_path, "onnxruntime")
    assert "ended with exit code 1" in python("install_runtime('cpu'); install_runtime('cuda')")
    assert python(state) == "onnxruntime onnxruntime"
    tiny_wheel(tmp_path, "onnxruntime-gpu")
    assert python(f"install_runtime('cuda'); {state}") == "onnxruntime-gpu onnxruntime-gpu"
