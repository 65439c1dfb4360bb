"""Assay tells a team which of its ONNX models broke, and by how much."""

import os as _os

from assay._version import __version__

# These libraries read their switch on import. A user's own choice stands.
_os.environ.setdefault("DO_NOT_TRACK", "1")
_os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
_os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
_os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")

__all__ = ["__version__"]
