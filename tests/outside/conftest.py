from tests.storage.conftest import proxy, short_pauses  # noqa: F401
