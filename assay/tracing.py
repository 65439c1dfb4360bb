"""Run an ONNX graph node by node, and record what happens. See `docs/reference/tracing.md`."""

from assay.errors import RunError, UnsupportedModelError
from assay.onnx_walk import node_inputs
from assay.runtime.tracing.context import CustomKernel, RuntimeContext
from assay.runtime.tracing.events import VALUE_LIMIT, Event, EventAction, EventKind, Location
from assay.runtime.tracing.names import external_inputs
from assay.runtime.tracing.plans import ExecutionPlan
from assay.storage.trace_files import write_chrome_trace, write_parquet

__all__ = [
    "VALUE_LIMIT",
    "CustomKernel",
    "Event",
    "EventAction",
    "EventKind",
    "ExecutionPlan",
    "Location",
    "RunError",
    "RuntimeContext",
    "UnsupportedModelError",
    "external_inputs",
    "node_inputs",
    "write_chrome_trace",
    "write_parquet",
]
