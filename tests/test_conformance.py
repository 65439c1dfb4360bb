"""The independent cases that lie beside a maintainer's checkout."""

import os
import shlex
import subprocess
import sys
from importlib.util import find_spec

import pytest


@pytest.mark.parametrize(
    ("kind", "cases"),
    [("rules", "rules.jsonl"), ("fleet", "models"), ("fleet", "neataptic"), ("fleet", "workloads")],
)
def test_every_case_is_right(shared, kind, cases):
    if cases == "workloads" and not find_spec("torch"):
        pytest.skip("three of the workloads need torch")
    command = [sys.executable, shared / "conformance/score.py", kind, shared / "conformance" / cases]
    environment = {**os.environ, "ASSAY": shlex.join([sys.executable, "-m", "assay"])}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
