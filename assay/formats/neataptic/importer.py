"""Turn a NeatapticTS model into valid ONNX, and list the repairs that this took."""

from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from assay.errors import InvalidModelError, UnsupportedModelError
from assay.formats.neataptic.layout import ONNX_FAULTS, Layout, in_brief
from assay.formats.neataptic.main_path import main_path, quoted
from assay.formats.neataptic.mappings import read_mappings, unique_metadata
from assay.formats.neataptic.schema import AGAIN, Document, Node, Port, read_document
from assay.formats.neataptic.tensors import check_sizes, unpack

IR_VERSION = 9
_GRAPH_NAME = "neataptic"
_OLDEST_OPSET = 7


@dataclass(frozen=True)
class Repaired:
    model: onnx.ModelProto
    """It has the inputs and the output that the file declares, by name and by shape."""
    repairs: tuple[str, ...]

    def data(self) -> bytes:
        """The same file always gives the same bytes."""
        data: bytes = self.model.SerializeToString(deterministic=True)
        return data


def read_neataptic(path: Path) -> Repaired:
    return repair(read_document(path))


def repair(document: Document) -> Repaired:
    graph, repairs = document.graph, [f"named the graph {_GRAPH_NAME!r}"]
    check_sizes(graph.initializer)
    nodes = main_path(graph, repairs)
    ir_version, opset = _versions(document, nodes, repairs)
    metadata = unique_metadata(document.metadata_props, repairs)
    read = {name for node in nodes for name in node.input}
    if unused := [tensor.name for tensor in graph.initializer if tensor.name not in read]:
        repairs.append(f"dropped weights that nothing reads: {quoted(unused)}")

    (output,) = graph.outputs
    shapes = {port.name: _shape(port) for port in (*graph.inputs, output)}
    if len({batch for batch, _ in shapes.values()}) > 1:
        raise InvalidModelError(f"The inputs and the output do not all have the same batch axis. {AGAIN}")
    batch, width = shapes[output.name]
    layout = Layout(
        {tensor.name: unpack(tensor) for tensor in graph.initializer if tensor.name in read},
        read_mappings(metadata, nodes),
        opset,
        names=[*shapes, *read, *(name for node in nodes for name in node.output)],
    )
    for port in graph.inputs:
        layout.add_input(port.name, shapes[port.name][1], has_batch=bool(batch))
    for node in nodes:
        layout.add_node(node)
    result = nodes[-1].output[0]
    shapes[output.name] = batch, _output_width(layout, result, width, repairs)
    layout.add_output(result, output.name, has_batch=bool(batch))

    *inputs, declared = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [*batch, width])
        for name, (_, width) in shapes.items()
    ]
    read = {name for node in layout.nodes for name in node.input}
    weights = [tensor for name, tensor in layout.weights.items() if name in read]
    model = helper.make_model(
        helper.make_graph(layout.nodes, _GRAPH_NAME, inputs, [declared], weights),
        ir_version=ir_version,
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name=document.producer_name,
        producer_version=document.producer_version,
        doc_string=document.doc_string,
    )
    helper.set_model_props(model, metadata)
    try:
        onnx.checker.check_model(model, full_check=True)
    except ONNX_FAULTS as error:
        raise InvalidModelError(f"The repaired graph is not valid ONNX: {in_brief(error)}. {AGAIN}") from None
    return Repaired(model, (*repairs, *layout.repairs))


def default_opset(nodes: list[Node]) -> int:
    return 20 if any(node.op_type == "Gelu" for node in nodes) else 18


def _versions(document: Document, nodes: list[Node], repairs: list[str]) -> tuple[int, int]:
    stated = {one.version for one in document.opset_import if one.domain in ("", "ai.onnx")}
    if len(stated) > 1:
        raise InvalidModelError(f"The file states several opsets: {sorted(stated)}. {AGAIN}")
    ir_version, opset = document.ir_version or IR_VERSION, max(stated, default=default_opset(nodes))
    newest = onnx.defs.onnx_opset_version()
    if ir_version > onnx.IR_VERSION or not _OLDEST_OPSET <= opset <= newest:
        raise UnsupportedModelError(
            f"The file states IR version {ir_version} and opset {opset}. Assay reads IR versions up to "
            f"{onnx.IR_VERSION} and opsets {_OLDEST_OPSET} to {newest}. Export it with the default opset."
        )
    supplied = {f"IR version {ir_version}": not document.ir_version, f"opset {opset}": not stated}
    if any(supplied.values()):
        repairs.append(f"supplied {' and '.join(part for part, is_new in supplied.items() if is_new)}")
    return ir_version, opset


def _shape(port: Port) -> tuple[tuple[int | str | None, ...], int]:
    """The batch axis, if there is one, and the width."""
    declared = port.type.tensor_type
    dims = declared.shape.dim
    if declared.elem_type != TensorProto.FLOAT or len(dims) not in (1, 2) or dims[-1].dim_value is None:
        raise InvalidModelError(
            f"{port.name!r} must be float32 (elem_type 1), of the shape [width] or [N, width]. {AGAIN}"
        )
    return tuple(dim.dim_value or dim.dim_param for dim in dims[:-1]), dims[-1].dim_value


def _output_width(layout: Layout, result: str, declared: int, repairs: list[str]) -> int:
    width = layout.width(result)
    if width != declared:
        if layout.unpooled.get(result) != declared:
            raise InvalidModelError(
                f"The output is declared with {declared:,} values, and the last layer ({result!r}) "
                f"gives {width:,}. {AGAIN}"
            )
        repairs.append(f"changed the output's width from {declared} to {width}, which the last pool leaves")
    return width
