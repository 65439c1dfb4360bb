from tests.storage.conftest import backend, impostor, location, place, proxy, short_pauses  # noqa: F401
