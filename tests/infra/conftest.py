import pytest

import assay


@pytest.fixture
def checkup(monkeypatch):
    """One of doctor's checks, by name. The slow trial of ONNX Runtime is left out."""
    monkeypatch.setattr("assay.api.doctor._runtime", lambda _: ("skipped", "", ""))

    def check(name, store=None):
        checks = assay.doctor(store, settings=assay.Settings(device="cpu")).checks
        return next(one for one in checks if one.name == name)

    return check
