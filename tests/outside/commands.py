"""The `assay` command on a machine that is short of something."""

import ctypes
import json
import os
import resource
import subprocess
import sys

COMMAND = [sys.executable, "-m", "assay"]
_PR_CAPBSET_DROP = 24
_CAPABILITIES_TO_READ_ANY_FILE = (1, 2)


def command(*arguments, prepare=None, **environment):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        preexec_fn=prepare,
    )
    assert "Traceback" not in done.stderr
    return done


def file_size_limit(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def obey_file_modes():
    """Root reads any file, unless it gives up the right to."""
    if os.geteuid() == 0:
        for capability in _CAPABILITIES_TO_READ_ANY_FILE:
            assert ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0) == 0


def results_of(done):
    return {one["model"]: one for one in json.loads(done.stdout)["models"]}


def unjudged(run):
    return {one.model for one in run.models if one.outside_fault}


def fresh(run):
    return {one.model for one in run.models if not one.cached}
