"""Show that a conversion states the computation of its source, without running either."""

from functools import partial
from typing import Any

from assay.errors import AssayError, ConversionError
from assay.formats.onnx_export.comparison import Comparison
from assay.formats.onnx_export.constants import ConstantFiles
from assay.formats.onnx_export.rebuild import rebuild_outline
from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import.conversion import Conversion
from assay.formats.onnx_import.interface import FUNCTION
from assay.formats.onnx_import.tensor_data import raw_data
from assay.formats.onnx_import.weights import Holder
from assay.protocol.bundle import Bundle
from assay.protocol.json_text import collector_paused
from assay.protocol.model.bodies import GraphBody
from assay.protocol.workload import Workload, load_workload


def structural_difference(
    model: OnnxModel, conversion: Conversion, workload: Workload | None = None
) -> str | None:
    """How the model that the documents state differs from `model`; None when it is the same, node for node.

    Weights are not read. Each must be, in `model`, the very tensor that the conversion writes for its port.
    `workload` is the conversion's `computation_of`, if the caller has it.
    """
    try:
        with collector_paused():
            return _difference(model, conversion, workload or computation_of(conversion.bundle))
    except AssayError as error:
        return f"The documents do not give a model. {error}"


def _difference(model: OnnxModel, conversion: Conversion, workload: Workload) -> str | None:
    def is_weight(holder: Holder, port: str) -> bool:
        if port not in conversion.weights:
            return False
        written = conversion.weights[port].holder(conversion.model.proto)
        return written is holder or written == holder

    function = workload.request.functions.get(FUNCTION)
    if function is None or not isinstance(function.body, GraphBody):
        raise ConversionError(f"The request has no function {FUNCTION} with a graph.")
    rebuilt = rebuild_outline(workload, function, function.body)
    constants = ConstantFiles(workload, function.body)
    return Comparison(partial(raw_data, model), constants.data, is_weight).difference(model.proto, rebuilt)


def computation_of(bundle: Bundle) -> Workload:
    """It has the bundle's contract digest, and not its samples: loading reads each file, weights included."""
    request: dict[str, Any] = bundle.request
    files = {name: file for name, file in request["files"].items() if file["role"] != "sample"}
    objects = {name: data for name, data in bundle.objects.items() if name in files}
    return load_workload(
        Bundle(request | {"files": files, "examples": {}, "knowledge": _unknowns(request)}, objects)
    )


def _unknowns(request: dict[str, Any]) -> dict[str, Any]:
    """Evidence may name sample files."""
    return {name: entry for name, entry in request.get("knowledge", {}).items() if entry["kind"] == "unknown"}
