"""Rebuild a model's outline from a bundle's documents: each weight goes back to where ONNX held it."""

from collections.abc import Mapping

import onnx
from onnx import AttributeProto

from assay.errors import ConversionError, MissingValueError
from assay.formats.onnx_export.constants import fill_layout
from assay.formats.onnx_export.model_proto import model_from_document
from assay.formats.onnx_export.value_types import TypeReader
from assay.formats.onnx_import.escaped_text import unescape_model
from assay.formats.onnx_import.outline import mark
from assay.formats.onnx_import.source_form import SourceForm, form_in
from assay.formats.tensor_protos import LISTED_FORMS
from assay.onnx_walk import subgraphs_of
from assay.protocol.model.bodies import GraphBody
from assay.protocol.model.functions import Function
from assay.protocol.tensor_types import parse_type
from assay.protocol.workload import Workload


class _EditedError(Exception):
    """The graph no longer uses a lifted weight in the way that an import leaves it."""


def source_form(workload: Workload) -> SourceForm:
    configuration = workload.request.source.configuration
    return (form_in(configuration.values) if configuration else None) or SourceForm()


def rebuild_outline(workload: Workload, function: Function, body: GraphBody) -> onnx.ModelProto:
    if body.graph not in workload.graphs:
        raise MissingValueError(
            f"The graph document {body.graph} is not at hand. Put it in objects/{body.graph}, then try again."
        )
    document, form = workload.graphs[body.graph], source_form(workload)
    types = TypeReader(form.dimensions)
    model = model_from_document(document, workload.request.operators, types)
    weights = _Weights(function, body, form)
    try:
        placed = weights.put_back_lifted(model)
    except _EditedError:
        # As initializers of the main graph, all weights still give the same computation.
        model, placed = model_from_document(document, workload.request.operators, types), set()
    weights.make_initializers(model.graph, placed)
    _restore_boundary(model.graph, weights.ports, form, types)
    if form.ir_version is not None:
        model.ir_version = form.ir_version
    if form.escaped_text:
        unescape_model(model)
    return model


def _restore_boundary(
    graph: onnx.GraphProto, weights: Mapping[str, str], form: SourceForm, types: TypeReader
) -> None:
    declared = {value.name: value for value in graph.input}
    for tensor in graph.initializer if form.inputs else ():
        if tensor.name not in declared:
            declared[tensor.name] = onnx.helper.make_tensor_value_info(
                tensor.name, tensor.data_type, tensor.dims
            )
    listed = set(form.inputs)
    names = [name for name in form.inputs if name in declared]
    names += [value.name for value in graph.input if value.name not in weights and value.name not in listed]
    inputs = [onnx.ValueInfoProto.FromString(declared[name].SerializeToString()) for name in names]
    del graph.input[:]
    graph.input.extend(inputs)
    for values, stated in (graph.input, form.input_types), (graph.output, form.output_types):
        for value in values if stated else ():
            if value.name in stated:
                value.type.CopyFrom(types.read(stated[value.name]))


class _Weights:
    def __init__(self, function: Function, body: GraphBody, form: SourceForm) -> None:
        self._function = function
        self._form = form
        self.ports = {body.graph_weight(port): port for port in function.weights}
        """By graph input."""
        self._lifted = {name: kind for name, kind in form.lifted.items() if name in self.ports}
        self._placed: set[str] = set()
        self._callees: set[tuple[str, str, str]] = set()

    def make_initializers(self, graph: onnx.GraphProto, placed: set[str]) -> None:
        inputs = [value.name for value in graph.input]
        if absent := sorted(self.ports.keys() - inputs):
            raise ConversionError(
                f"The weight port {self.ports[absent[0]]} is bound to no input of the graph."
            )
        sparse = set(self._form.sparse)
        for name in inputs:
            if name in self.ports and name not in placed:
                self._add_initializer(graph, name, name, sparse=name in sparse)

    def put_back_lifted(self, model: onnx.ModelProto) -> set[str]:
        if self._lifted:
            self._callees = {(entry.domain, entry.name, entry.overload) for entry in model.functions}
            self._restore(model.graph)
            for function in model.functions:
                function.input[:] = [name for name in function.input if name not in self._lifted]
                self._restore(function)
                for graph in subgraphs_of(function.attribute_proto):
                    self._restore(graph)
        return self._placed

    def _restore(self, body: onnx.GraphProto | onnx.FunctionProto) -> None:
        lifted, aliases = self._lifted.keys(), self._form.aliases
        outputs = body.output[:] if isinstance(body, onnx.GraphProto) else []
        if not lifted.isdisjoint(value.name for value in outputs):
            raise _EditedError
        for value in outputs if aliases else ():
            value.name = aliases.get(value.name, value.name)
        spent = []
        for index, node in enumerate(body.node):
            if aliases:
                node.input[:] = [aliases.get(name, name) for name in node.input]
            reads_weight = not lifted.isdisjoint(node.input[:])
            if reads_weight and (node.domain, node.op_type, node.overload) in self._callees:
                node.input[:] = given_inputs([name for name in node.input if name not in lifted])
            elif reads_weight and self._replace_stand_in(node, body):
                spent.append(index)
            if attributes := node.attribute:
                for graph in subgraphs_of(attributes):
                    self._restore(graph)
        for index in reversed(spent):
            del body.node[index]

    def _replace_stand_in(self, node: onnx.NodeProto, body: onnx.GraphProto | onnx.FunctionProto) -> bool:
        """True when the weight became an initializer, so that the node must go."""
        weight, *others = node.input
        form = self._lifted.get(weight)
        expected = ("", "Expand", 1, 1) if form == "fill" else ("", "Identity", 0, 1)
        if form is None or (node.domain, node.op_type, len(others), len(node.output)) != expected:
            raise _EditedError
        self._placed.add(weight)
        if form in ("initializer", "sparse_initializer"):
            if not isinstance(body, onnx.GraphProto):
                raise _EditedError
            name = self._form.aliases.get(node.output[0], node.output[0])
            self._add_initializer(body, name, weight, sparse=form == "sparse_initializer")
            return True
        node.op_type = "ConstantOfShape" if form == "fill" else "Constant"
        del node.input[0]
        attribute = node.attribute.add(name="value" if form == "fill" else form)
        if form == "sparse_value":
            attribute.type = AttributeProto.SPARSE_TENSOR
            self._sparse_placeholder(attribute.sparse_tensor, weight)
            return False
        attribute.type = LISTED_FORMS[form][0] if form in LISTED_FORMS else AttributeProto.TENSOR
        self._placeholder(attribute.t, weight)
        if form == "fill":
            attribute.t.dims.append(1)
        return False

    def _add_initializer(self, graph: onnx.GraphProto, name: str, weight: str, *, sparse: bool) -> None:
        if sparse:
            self._sparse_placeholder(graph.sparse_initializer.add(values={"name": name}), weight)
        else:
            self._placeholder(graph.initializer.add(name=name), weight)

    def _placeholder(self, tensor: onnx.TensorProto, weight: str) -> None:
        port = self.ports[weight]
        fill_layout(tensor, parse_type(self._function.weights[port].type), f"The weight port {port}")
        mark(tensor, port)

    def _sparse_placeholder(self, sparse: onnx.SparseTensorProto, weight: str) -> None:
        self._placeholder(sparse.values, weight)
        sparse.dims.extend(sparse.values.dims)
        sparse.values.ClearField("dims")


def given_inputs(names: list[str]) -> list[str]:
    """Absent inputs at the end may be written or left out. This leaves them out."""
    while names and not names[-1]:
        names.pop()
    return names
