"""The real GPU build, in a folder of its own, so that the environment keeps the build that it has."""

import faulthandler
import json
import os
import platform
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import onnxruntime
import pytest

from tests.gpu.record import record_of

ROOT = Path(__file__).resolve().parents[2]
VERSION = onnxruntime.__version__
RECORD = ROOT / "build" / "gpu-record.md"
ON_A_GPU = "test_on_a_gpu.py"


@cache
def why_no_gpu():
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "there is no NVIDIA GPU"
    done = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    return "" if done.stdout.startswith("GPU") else f"nvidia-smi finds no GPU: {done.stdout or done.stderr}"


def pytest_runtest_setup(item):
    if not item.get_closest_marker("gpu"):
        return
    if reason := why_no_gpu():
        pytest.skip(reason)
    # The downloads take longer than the suite's limit for a test. Each command has a limit of its own.
    faulthandler.cancel_dump_traceback_later()


def pytest_terminal_summary(terminalreporter):
    reports = (
        one
        for kind in ("passed", "failed", "error", "skipped")
        for one in terminalreporter.stats.get(kind, ())
    )
    if record := record_of(
        one for one in reports if hasattr(one, "user_properties") and ON_A_GPU in one.nodeid
    ):
        RECORD.parent.mkdir(exist_ok=True)
        RECORD.write_text(record)
        terminalreporter.section(f"For docs/reference/gpu.md, also in {RECORD.relative_to(ROOT)}")
        terminalreporter.write(record)


def require_leave_to_download(what):
    if os.environ.get("CI", "").lower() not in ("true", "1"):
        pytest.skip(f"it downloads {what}: run `make test-gpu`")


def install(folder, *arguments):
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--upgrade", "--target", folder, *arguments], check=True, timeout=1800)


class Installation:
    def __init__(self, folder, **variables):
        path = os.pathsep.join(map(str, filter(None, [folder, ROOT])))
        self.environment = {"PYTHONPATH": path, **variables}

    def python(self, *arguments):
        command, environment = [sys.executable, *map(str, arguments)], os.environ | self.environment
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3600)

    def assay(self, *arguments):
        """The exit code, and the JSON or else the error."""
        done = self.python("-m", "assay", *arguments, "--json")
        return done.returncode, json.loads(done.stdout) if done.stdout else done.stderr


@pytest.fixture(scope="session")
def blind(tmp_path_factory):
    """The GPU wheel alone, with any GPU hidden."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the GPU wheel is for Linux on x86-64")
    require_leave_to_download("the GPU wheel")
    folder = tmp_path_factory.mktemp("gpu-wheel")
    install(folder, "--no-deps", f"onnxruntime-gpu=={VERSION}")
    yield Installation(folder, CUDA_VISIBLE_DEVICES="")
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def on_gpu():
    """The environment's own GPU build, or else one with its libraries that is kept in `.tools`."""
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        return Installation(None)
    folder = ROOT / ".tools" / f"onnxruntime-gpu-{VERSION}-{sys.implementation.cache_tag}"
    if not (folder / "installed").exists():
        install(folder, "--constraint", ROOT / "requirements.lock", f"onnxruntime-gpu[cuda,cudnn]=={VERSION}")
        (folder / "installed").touch()
    return Installation(folder)


@pytest.fixture(scope="session")
def real_fleet():
    """The benchmarks' seven published models, which they keep in `.tools`."""
    require_leave_to_download("seven models")
    command = [sys.executable, "-c", "import run_all; print(run_all.real_fleet())"]
    done = subprocess.run(
        command, cwd=ROOT / "benchmarks", stdout=subprocess.PIPE, text=True, check=True, timeout=3600
    )
    return Path(done.stdout.splitlines()[-1])
