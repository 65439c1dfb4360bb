"""Work that goes wrong, in a module that a sandbox child can import."""

import os
import signal
import time
import weakref

import psutil

from assay.errors import InvalidModelError
from assay.runtime.sandbox.child import checkpoint


def after_checkpoint(value, fault):
    checkpoint(value)
    fault()


def spin():
    while True:
        pass


def hoard():
    kept = b"x" * (3 * 10**8)
    time.sleep(60)
    return kept


def get_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def raise_with_a_secret():
    raise KeyError("secret")


def refuse():
    raise InvalidModelError("no model")


def damage_the_process():
    os.environ["DAMAGED"] = "yes"


def crash_if_damaged():
    return os.abort() if "DAMAGED" in os.environ else "fine"


def ends(process):
    """Whether the process ends soon. In a container nothing may reap it."""
    try:
        for _ in range(600):
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(0.05)
    except psutil.NoSuchProcess:
        return True
    return False


_leaked = []


def leak():
    _leaked.append(b"x" * (3 * 10**8))
    time.sleep(0.1)
    return os.getpid()


class _Model:
    def __init__(self):
        self.itself = self


_models = weakref.WeakSet()


def refuse_after_long_work():
    model = _Model()
    _models.add(model)
    time.sleep(0.6)
    refuse()


def count_models():
    return len(_models)


def crash_after_the_fork_server(owner):
    if (parent := psutil.Process().parent()).pid != owner:
        parent.kill()
    os.abort()
