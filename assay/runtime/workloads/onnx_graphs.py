"""Load an ONNX graph body in ONNX Runtime, with one set of weights built in."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping

import onnx
from msgspec.structs import replace

from assay.errors import StorageError
from assay.formats.onnx_export.constants import ConstantFiles
from assay.formats.onnx_export.model_file import model_bytes, write_model
from assay.formats.onnx_export.rebuild import rebuild_outline, source_form
from assay.formats.onnx_import.escaped_text import escape_name
from assay.formats.onnx_import.outline import port_of
from assay.formats.safetensors_file import StoredValue, dense_array
from assay.formats.tensor_protos import proto_from_array
from assay.formats.values import Value
from assay.onnx_walk import all_nodes, subgraphs_of
from assay.outside_faults import raise_if_machine_fault
from assay.protocol.model.bodies import GraphBody
from assay.protocol.model.functions import Function
from assay.protocol.tensor_types import parse_type
from assay.protocol.workload import Workload
from assay.runtime.engines import Session, load
from assay.runtime.randomness import random_operators
from assay.runtime.target import Target
from assay.runtime.workloads.affine import Affine
from assay.runtime.workloads.overlay_nodes import add_value_overlays
from assay.runtime.workloads.sources import Extents
from assay.scratch import ScratchFolder


class OnnxGraph:
    def __init__(
        self,
        workload: Workload,
        function: Function,
        body: GraphBody,
        weights: Mapping[str, StoredValue],
        static: Mapping[str, Affine],
        target: Target,
    ) -> None:
        """`static` has the parameters of the function's static value overlays."""
        constants = ConstantFiles(workload, body)
        model = rebuild_outline(workload, _with_shapes(function, weights), body)
        _suit_the_runtime(model, constants)
        spelled = escape_name if source_form(workload).escaped_text else str
        self._inputs = {spelled(value.name): value.name for value in model.graph.input}
        self._outputs = {spelled(value.name): value.name for value in model.graph.output}
        if function.quantization.values:
            self._inputs |= add_value_overlays(model, function.quantization.values, static)
            # The higher levels fold a division into the product before it, which moves exact ties.
            target = dataclasses.replace(target, optimizer="basic")
        self.random_operators = random_operators(model)
        self._session = _load(model, weights.__getitem__, constants, target)

    def run(self, feeds: Mapping[str, Value], extents: Extents, *, private: bool) -> dict[str, Value]:
        inputs = {self._inputs[name]: value for name, value in feeds.items()}
        results = self._session.run(inputs, private=private)
        return {name: results[own] for name, own in self._outputs.items()}


def _with_shapes(function: Function, weights: Mapping[str, StoredValue]) -> Function:
    """An initializer has no symbolic extent."""
    ports = {
        name: replace(
            port, type=f"{parse_type(port.type).element}[{','.join(map(str, weights[name].shape))}]"
        )
        for name, port in function.weights.items()
    }
    return replace(function, weights=ports)


def _load(
    model: onnx.ModelProto, weight: Callable[[str], StoredValue], constants: ConstantFiles, target: Target
) -> Session:
    if (data := model_bytes(model, weight, constants)) is not None:
        return load(data, target)
    with ScratchFolder("model") as scratch:
        try:
            write_model(model, weight, constants, scratch / "model.onnx")
        except StorageError as error:
            raise_if_machine_fault(error)
            raise
        return load(scratch / "model.onnx", target)


def _suit_the_runtime(model: onnx.ModelProto, constants: ConstantFiles) -> None:
    """Restate what the protocol allows and ONNX Runtime refuses or gets wrong."""
    _name_overloads(model)
    for function in model.functions:
        _forget_repeated_names(function)
    for graph in list(_graphs(model)):
        graph.name = graph.name or "graph"
        _forget_repeated_names(graph)
        for index, sparse in reversed(list(enumerate(graph.sparse_initializer))):
            if not port_of(sparse):
                graph.initializer.append(_dense(sparse, constants))
                del graph.sparse_initializer[index]


def _graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield model.graph
    for function in model.functions:
        yield from subgraphs_of(function.attribute_proto)
    for node in all_nodes(model):
        yield from subgraphs_of(node.attribute)


def _name_overloads(model: onnx.ModelProto) -> None:
    """ONNX Runtime loses the overload of a call within a function."""
    names = {}
    for index, function in enumerate(model.functions):
        if function.overload:
            name = f"{function.name}.overload{index}"
            names[function.domain, function.name, function.overload] = name
            function.name, function.overload = name, ""
    for node in all_nodes(model) if names else ():
        if own := names.get((node.domain, node.op_type, node.overload)):
            node.op_type, node.overload = own, ""


def _forget_repeated_names(body: onnx.GraphProto | onnx.FunctionProto) -> None:
    seen = set()
    for node in body.node:
        if node.name in seen:
            node.ClearField("name")
        seen.add(node.name)


def _dense(sparse: onnx.SparseTensorProto, constants: ConstantFiles) -> onnx.TensorProto:
    constants.load(sparse.values)
    constants.load(sparse.indices)
    return proto_from_array(dense_array(sparse), sparse.values.name)
