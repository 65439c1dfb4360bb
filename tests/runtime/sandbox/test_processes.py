import os
import sys

import psutil
import pytest

from assay.runtime.sandbox.parent import Limits, Sandbox, SandboxError
from assay.runtime.sandbox.processes import warm_starts
from tests.fleets import write
from tests.runtime import faults

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks"),
    pytest.mark.usefixtures("no_fork_server"),
]

AMPLE = Limits(seconds=60, memory=2**32)


def once(function, *arguments):
    with Sandbox() as sandbox:
        return sandbox.call(AMPLE, function, *arguments)


def test_sandboxes_are_forked_with_the_modules_and_the_server_ends_with_the_last_block():
    with warm_starts():
        with warm_starts("colorsys"):
            server = psutil.Process(once(os.getppid))
        assert once(os.getppid) == server.pid != os.getpid()
        assert once(eval, "'colorsys' in __import__('sys').modules")
    assert not server.is_running()
    assert once(os.getppid) == os.getpid()


def test_a_fork_has_the_folder_and_the_variables_of_now_and_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("EARLY", "1")
    with warm_starts():
        monkeypatch.delenv("EARLY")
        monkeypatch.setenv("LATE", "1")
        monkeypatch.chdir(tmp_path)
        assert [once(os.getenv, name) for name in ("EARLY", "LATE", "AWS_ACCESS_KEY_ID")] == [None, "1", None]
        assert (once(os.getcwd), once(os.getppid) != os.getpid()) == (str(tmp_path), True)


def test_another_import_path_gets_a_new_process(tmp_path, monkeypatch):
    with warm_starts():
        monkeypatch.syspath_prepend(tmp_path)
        assert once(os.getppid) == os.getpid()


def test_a_server_that_has_a_thread_forks_nothing(tmp_path, monkeypatch):
    write(tmp_path / "threaded.py", "import threading; threading.Timer(600, print).start()")
    monkeypatch.syspath_prepend(tmp_path)
    with warm_starts("threaded"):
        assert once(os.getppid) == os.getpid()


def test_the_death_of_the_server_costs_no_work():
    with warm_starts(), Sandbox() as sandbox:
        child, server = sandbox.call(AMPLE, os.getpid), psutil.Process(sandbox.call(AMPLE, os.getppid))
        server.kill()
        assert faults.ends(server)
        assert (sandbox.call(AMPLE, os.getpid), once(os.getppid)) == (child, os.getpid())
        with pytest.raises(SandboxError, match=r"crashed \(Aborted\)"):
            sandbox.call(AMPLE, os.abort)


def test_a_crash_is_named_though_the_server_died_meanwhile():
    with warm_starts(), pytest.raises(SandboxError, match=r"crashed \(Aborted\)"):
        once(faults.crash_after_the_fork_server, os.getpid())


def test_a_folder_that_cannot_be_entered_again_is_no_obstacle(tmp_path, monkeypatch):
    write(tmp_path / "locked_out.py", "import os; os.chdir = None")
    monkeypatch.syspath_prepend(tmp_path)
    with warm_starts("locked_out"):
        assert once(os.getppid) != os.getpid()
