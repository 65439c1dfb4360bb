"""Bring the two graphs into a form in which the nodes of one can stand in the other."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx
from onnx import defs, version_converter

from assay.fidelity.locate.rewriting import with_floats_shown
from assay.formats.onnx_file import OnnxModel
from assay.formats.safetensors_file import dense_array
from assay.formats.tensor_protos import proto_from_array
from assay.onnx_walk import all_nodes, label, plain_domain, running_order, subgraphs_of


@dataclass(frozen=True)
class Graphs:
    """Their large weights stay in the files that they came from."""

    baseline: OnnxModel
    """In the candidate's opset."""
    candidate: OnnxModel
    """With a detour through floats after each integer operator."""
    detours: dict[str, str]
    """For the codes at the end of each detour, those at its start."""
    labels: frozenset[str]
    """Of the nodes that the baseline's own file has."""
    names: frozenset[str]
    """Of those of them that have one."""


def graphs_of(baseline: OnnxModel, candidate: OnnxModel) -> Graphs:
    shown = with_floats_shown(candidate)
    added = shown.proto.graph.node[len(candidate.proto.graph.node) :]
    detours = {end.output[0]: start.input[0] for start, end in zip(added[::2], added[1::2], strict=True)}
    converted = _in_opset(_tidied(baseline), _default_opset(candidate.proto))
    nodes = baseline.proto.graph.node
    labels, names = frozenset(map(label, nodes)), frozenset(node.name for node in nodes)
    return Graphs(converted, _tidied(shown), detours, labels, names)


def _tidied(model: OnnxModel) -> OnnxModel:
    """Sorted, and with no sparse initializer, since onnx-ir drops those."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    nodes = model.proto.graph.node[:]
    del proto.graph.node[:]
    proto.graph.node.extend(nodes[place] for place in running_order(nodes))
    for graph in list(_graphs_in(proto)):
        graph.initializer.extend(
            proto_from_array(dense_array(one), one.values.name) for one in graph.sparse_initializer
        )
        del graph.sparse_initializer[:]
    return OnnxModel(model.path, proto)


def _graphs_in(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield model.graph
    for node in all_nodes(model):
        yield from subgraphs_of(node.attribute)


def _default_opset(model: onnx.ModelProto) -> int:
    return max((one.version for one in model.opset_import if not plain_domain(one.domain)), default=1)


def _in_opset(model: OnnxModel, version: int) -> OnnxModel:
    """Quantizers raise the opset for scales by channel or by block."""
    own = _default_opset(model.proto)
    operators = {node.op_type for node in all_nodes(model.proto) if not plain_domain(node.domain)}
    if all(_since(one, own) == _since(one, version) for one in operators):
        return model
    try:
        converted = version_converter.convert_version(model.proto, version)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return model  # Most operators only gain types. A result is run before it is believed.
    if not converted.functions:
        converted.functions.extend(model.proto.functions)
    return OnnxModel(model.path, converted)


def _since(operator: str, version: int) -> int | None:
    try:
        return defs.get_schema(operator, version).since_version
    except defs.SchemaError:
        return None
