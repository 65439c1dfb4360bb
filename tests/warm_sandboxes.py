"""Starting a sandbox's process is most of what a small night costs."""

import pytest

from assay.runtime.sandbox import parent as sandbox
from assay.runtime.sandbox.processes import warm_starts
from assay.tasks.worker.workspace import SANDBOX_MODULES


@pytest.fixture(scope="session", autouse=True)
def forked_sandboxes():
    """The tests share one fork server, as the models of a night do."""
    with warm_starts(*SANDBOX_MODULES):
        yield


@pytest.fixture
def no_fork_server(monkeypatch):
    """As in a new process: the first `warm_starts` makes one."""
    monkeypatch.setattr("assay.runtime.sandbox.processes._server", None)
    monkeypatch.setattr("assay.runtime.sandbox.processes._users", 0)


@pytest.fixture(scope="module")
def warm_sandboxes():
    """A night leaves its real sandbox processes to the next, as one model leaves them to another."""
    idle, start, close = [], sandbox._Child, sandbox.Sandbox.close

    def keep(self):
        child, self._child = self._child, None
        idle.extend(filter(None, [child]))
        close(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sandbox, "_Child", lambda: idle.pop() if idle else start())
        patch.setattr(sandbox.Sandbox, "close", keep)
        yield
    for child in idle:
        child.end()
