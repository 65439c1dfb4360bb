import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from assay.errors import InvalidModelError
from assay.runtime.sandbox.parent import Limits, Sandbox, SandboxError
from tests.runtime import faults

AMPLE = Limits(seconds=60, memory=2**32)


@pytest.fixture(params=["forked", "spawned"])
def sandbox(request):
    if request.param == "spawned":
        request.getfixturevalue("no_fork_server")
    with Sandbox() as opened:
        yield opened


def test_one_child_serves_many_calls(sandbox):
    assert sandbox.call(AMPLE, os.getpid) == sandbox.call(AMPLE, os.getpid) != os.getpid()


@pytest.mark.parametrize(
    ("limits", "fault", "words"),
    [
        (AMPLE, os.abort, r"crashed \(Abort"),
        (AMPLE, faults.get_killed, "lack of memory"),
        (Limits(seconds=0.2, memory=2**32), faults.spin, "timed out after 0.2 s"),
        (Limits(seconds=60, memory=2 * 10**8), faults.hoard, "memory limit of 0.2 GB"),
        (AMPLE, faults.raise_with_a_secret, r"unexpected error \(KeyError in faults.py, line \d+\)$"),
    ],
)
def test_a_fault_is_named_and_costs_only_its_own_call(sandbox, limits, fault, words):
    with pytest.raises(SandboxError, match=words) as caught:
        sandbox.call(limits, faults.after_checkpoint, "halfway", fault)
    assert caught.value.checkpoint == "halfway"
    assert sandbox.call(AMPLE, abs, -2) == 2


def test_a_crash_that_earlier_work_caused_is_not_blamed_on_the_next(sandbox):
    sandbox.call(AMPLE, faults.damage_the_process)
    assert sandbox.call(AMPLE, faults.crash_if_damaged) == "fine"


def test_a_child_that_work_left_large_is_replaced(sandbox):
    first, second, third = (sandbox.call(AMPLE, faults.leak) for _ in range(3))
    assert first == second != third


def test_assays_own_errors_come_through(sandbox):
    with pytest.raises(InvalidModelError, match="no model"):
        sandbox.call(AMPLE, faults.refuse)


def test_what_long_work_held_when_it_failed_is_freed(sandbox):
    with pytest.raises(InvalidModelError):
        sandbox.call(AMPLE, faults.refuse_after_long_work)
    assert sandbox.call(AMPLE, faults.count_models) == 0


def test_the_child_gets_no_aws_keys_and_cannot_write_to_our_output(sandbox, capfd):
    assert sandbox.call(AMPLE, os.getenv, "AWS_SECRET_ACCESS_KEY") is None
    sandbox.call(AMPLE, os.write, 1, b"noise")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("start", ["", "(starts := warm_starts()).__enter__()"])
def test_a_busy_child_ends_when_its_parent_is_killed(start):
    script = (
        "import os; from assay.runtime.sandbox.parent import *; from tests.runtime import faults\n"
        f"from assay.runtime.sandbox.processes import warm_starts; {start}\n"
        "sandbox, limits = Sandbox(), Limits(60, 2**32)\n"
        "print(sandbox.call(limits, os.getpid), flush=True); sandbox.call(limits, faults.spin)"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=environment) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        time.sleep(0.3)
        parent.send_signal(signal.SIGKILL)
    assert faults.ends(child)
