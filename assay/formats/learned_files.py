"""Find the files of a bundle that may hold what its model has learned, though they lie outside `private/`.

The graph documents decide, so it makes no difference who wrote the bundle, or when.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from assay.errors import AssayError
from assay.formats.onnx_export.constants import ConstantFiles
from assay.formats.onnx_export.model_proto import model_from_document
from assay.formats.onnx_file import OnnxModel, read_structure
from assay.formats.onnx_import.examples import MADE_UP_NOTE
from assay.formats.onnx_import.graph_document import write_graph
from assay.formats.onnx_import.structural import MAX_ELEMENTS
from assay.onnx_walk import all_tensors
from assay.protocol.model.bodies import GraphBody
from assay.protocol.model.functions import Function
from assay.protocol.model.graph import OnnxSystem
from assay.protocol.model.sources import FileSource
from assay.protocol.workload import Workload
from assay.text import some


def learned_files(workload: Workload) -> dict[str, str]:
    """Why each is private, by file name. The request's structure must be sound."""
    found: dict[str, str] = {}
    for function in workload.request.functions.values():
        if not isinstance(body := function.body, GraphBody):
            continue
        if reason := _reason_to_withhold(workload, body):
            names = [body.graph, *(entry.file for entry in body.external_data), *filter(None, [body.source])]
            found |= dict.fromkeys(names, reason)
            found |= dict.fromkeys(_made_up_files(workload), "made-up inputs can quote such values")
        elif body.source and _source_holds_weights(workload, function, body.source):
            found[body.source] = "it is an ONNX model with the values of private weights"
    return found


def _reason_to_withhold(workload: Workload, body: GraphBody) -> str | None:
    """A graph is withheld exactly when that of the same model in an ONNX file would be."""
    if (document := workload.graphs.get(body.graph)) is None:
        return "its graph cannot be read, and so may hold trained values"
    if not isinstance(document.operator_system, OnnxSystem):
        return None
    try:
        proto, constants = (
            model_from_document(document, workload.request.operators),
            ConstantFiles(workload, body),
        )
        for tensor in all_tensors(proto):
            constants.load(tensor)
        exposed = write_graph(OnnxModel(Path(body.graph), proto), proto).exposed
    except AssayError:
        return "its graph is no well-formed ONNX, and so may hold trained values"
    return f"{some(exposed, 3)} may hold trained values" if exposed else None


def _made_up_files(workload: Workload) -> Iterator[str]:
    """An import that publishes the weights also publishes the inputs that it drew from them."""
    for example in workload.request.examples.values():
        if example.note == MADE_UP_NOTE:
            sources = [binding.source for binding in example.inputs.values()]
            yield from (source.file for source in sources if isinstance(source, FileSource))


def _source_holds_weights(workload: Workload, function: Function, name: str) -> bool:
    file, stated = workload.files.get(name), workload.request.files.get(name)
    is_onnx = name.lower().endswith(".onnx") or (stated and stated.format.startswith("onnx/ModelProto"))
    ports = [port for port, declared in function.weights.items() if declared.private]
    if not (is_onnx and ports and file and file.data and isinstance(function.body, GraphBody)):
        return False
    try:
        data = file.data
        proto = read_structure(data).proto if isinstance(data, Path) else onnx.ModelProto.FromString(data)
    except (AssayError, DecodeError):
        return True
    private = set(map(function.body.graph_weight, ports))
    return any(one.name in private or math.prod(one.dims) > MAX_ELEMENTS for one in all_tensors(proto))
