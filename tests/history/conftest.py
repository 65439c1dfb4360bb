import pytest

from tests.history.nights import Shell


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def fleet(tmp_path):
    return tmp_path / "fleet"


@pytest.fixture
def shell(store, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return Shell(store, capsys)
