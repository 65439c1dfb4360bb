from functools import partial

import onnxruntime
import pytest

from tests.runtime.workloads.drafting import Draft


@pytest.fixture
def draft(tmp_path):
    return partial(Draft, tmp_path / "bundle")


@pytest.fixture
def loads(monkeypatch):
    """One entry for each model that ONNX Runtime loads in this process."""
    seen, real = [], onnxruntime.InferenceSession

    def counting(*arguments, **named):
        seen.append(arguments)
        return real(*arguments, **named)

    monkeypatch.setattr(onnxruntime, "InferenceSession", counting)
    return seen
