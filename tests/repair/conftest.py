from tests.probes.conftest import in_process  # noqa: F401
