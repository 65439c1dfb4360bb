import pytest

from assay.runtime.sandbox.parent import Sandbox


@pytest.fixture(scope="module")
def in_process():
    """Starting a sandbox takes far longer than these models do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sandbox, "call", lambda self, limits, function, *arguments: function(*arguments))
        yield
