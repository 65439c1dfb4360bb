"""Write a bundle's one graph as an ONNX model, with its weights in place."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError

from assay.errors import ConversionError, InvalidModelError
from assay.formats.onnx_export.comparison import Comparison
from assay.formats.onnx_export.constants import ConstantFiles
from assay.formats.onnx_export.model_file import write_model
from assay.formats.onnx_export.rebuild import rebuild_outline, source_form
from assay.formats.onnx_export.weight_sources import Generate, WeightSources
from assay.formats.onnx_import.outline import OUTLINE_FILE, port_of
from assay.protocol.bundle import PRIVATE_FOLDER, Bundle
from assay.protocol.model.bodies import GraphBody
from assay.protocol.model.functions import Function
from assay.protocol.model.request import Request
from assay.protocol.workload import load_workload

_COMPUTATION = ("ir_version", "opset_import", "graph", "functions", "training_info", "configuration")


def export_onnx(
    bundle: Bundle, target: Path, *, example: str | None = None, generate: Generate | None = None
) -> None:
    """Write `target`, and `target` + ".data" for a model over 2 GiB. The same bundle gives the same bytes.

    The weights are those of `example`, or of the first example by name that supplies them all. Raises
    `MissingValueError` for a value that is not at hand, and `ConversionError` for any other fault.
    """
    try:
        _export(bundle, target, example, generate)
    except InvalidModelError as error:
        raise ConversionError(f"The bundle cannot be exported. {error}") from error
    except EncodeError:
        raise ConversionError("The model is too large or too deep for an ONNX file.") from None


def _export(bundle: Bundle, target: Path, example: str | None, generate: Generate | None) -> None:
    workload = load_workload(bundle)
    name = _function_name(workload.request, example)
    function = workload.request.functions[name]
    body = _graph_body(name, function)
    constants = ConstantFiles(workload, body)
    outline = _annotated(rebuild_outline(workload, function, body), bundle.private, constants)
    inputs = set(source_form(workload).inputs)
    defaults = {port for port in function.weights if body.graph_weight(port) in inputs}
    weights = WeightSources(workload, name, example, defaults, generate)
    write_model(outline, weights.stored, constants, target)


def _function_name(request: Request, example: str | None) -> str:
    if example is not None:
        if example not in request.examples:
            raise ConversionError(
                f"The bundle has no example {example!r}. It has {sorted(request.examples)}."
            )
        return request.entrypoints[request.examples[example].entrypoint].function
    names = sorted({entrypoint.function for entrypoint in request.entrypoints.values()})
    if len(names) > 1:
        raise ConversionError(
            f"The entrypoints call the functions {', '.join(names)}, and an ONNX model has one graph. "
            "Use a copy of the bundle with the entrypoints of one function only."
        )
    return names[0]


def _graph_body(name: str, function: Function) -> GraphBody:
    if not isinstance(function.body, GraphBody):
        raise ConversionError(
            f"The function {name} has a body of the kind {function.body.kind}. Only a graph can become ONNX."
        )
    overlay = function.quantization
    if overlay.weights or overlay.values or overlay.storage:
        raise ConversionError(
            f"The function {name} has a quantization overlay, and its graph alone computes something else. "
            "Remove the overlay to export the float model."
        )
    return function.body


def _annotated(rebuilt: onnx.ModelProto, private: Path | None, constants: ConstantFiles) -> onnx.ModelProto:
    """The source's own outline, with its metadata, as long as the documents still state that computation."""
    if private is None or not (private / OUTLINE_FILE).is_file():
        # ONNX requires a name of the graph, and the protocol does not.
        if not rebuilt.graph.name:
            rebuilt.graph.name = "main"
        return rebuilt
    try:
        source = onnx.ModelProto.FromString((private / OUTLINE_FILE).read_bytes())
    except (DecodeError, OSError):
        source = onnx.ModelProto()
    if not source.HasField("graph"):
        raise ConversionError(
            f"{PRIVATE_FOLDER}/{OUTLINE_FILE} is corrupt or unreadable. Import the model again, "
            "or remove the file to export without doc strings and metadata."
        )
    comparison = Comparison(constants.data, constants.data, lambda holder, port: port_of(holder) == port)
    if comparison.difference(source, rebuilt) is None:
        return source
    for field in _COMPUTATION:
        source.ClearField(field)
    rebuilt.MergeFrom(source)
    return rebuilt
