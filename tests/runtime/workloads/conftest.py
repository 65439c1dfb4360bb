from functools import partial

import pytest

from assay.runtime.engines.ort import session
from tests.runtime.workloads.drafting import Draft


@pytest.fixture
def draft(tmp_path):
    return partial(Draft, tmp_path / "bundle")


@pytest.fixture
def loads(monkeypatch):
    """One entry for each model that ONNX Runtime loads in this process."""
    seen, real = [], session.ort.InferenceSession

    def counting(*arguments, **named):
        seen.append(arguments)
        return real(*arguments, **named)

    monkeypatch.setattr(session.ort, "InferenceSession", counting)
    return seen
