"""Assay tells a team which of its ONNX models broke, and by how much.

The names in `__init__.pyi` are the public API, and `docs/reference/python.md` describes them. Of the
submodules, only `assay.graph`, `assay.testing` and `assay.tracing` are public.
"""

import os as _os

import lazy_loader as _lazy_loader

# These libraries read their switch on import. A user's own choice stands.
_os.environ.setdefault("DO_NOT_TRACK", "1")
_os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
_os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
_os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")

# Each name is imported on first use, so that `assay --help` and `assay check` start without Dask.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
