from tests.history.conftest import fleet, shell, store  # noqa: F401
