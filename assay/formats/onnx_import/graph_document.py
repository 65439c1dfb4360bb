"""Write a model's graph document, with each weight turned into an input of the main graph."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import onnx
from onnx import AttributeProto

from assay.errors import ConversionError
from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import import scopes
from assay.formats.onnx_import.escaped_text import text
from assay.formats.onnx_import.function_weights import Body, pass_weights
from assay.formats.onnx_import.literals import Json, LiteralWriter, attribute_type
from assay.formats.onnx_import.names import Namespace
from assay.formats.onnx_import.operators import Operator, Registry, carries, opset_list, read_opsets
from assay.formats.onnx_import.private_attributes import (
    is_plain_fill,
    may_be_private,
    passed_on_may_be_private,
)
from assay.formats.onnx_import.scopes import Address, NodeView, Scope
from assay.formats.onnx_import.source_form import Form, SourceForm, TypeText
from assay.formats.onnx_import.structural import is_constant, structural_constants
from assay.formats.onnx_import.value_types import TypeWriter, fixed_type
from assay.formats.onnx_import.weights import Holder, Weight, layout_of, verified_type
from assay.formats.tensor_protos import LISTED_FORMS
from assay.onnx_walk import FunctionKey, plain_domain

# The graph is in the contract digest. Naming Assay's version here would change that with every release.
_PRODUCER = {"name": "assay.onnx_import", "version": "1"}
_CONSTANT_FORMS = {"value": AttributeProto.TENSOR, "sparse_value": AttributeProto.SPARSE_TENSOR} | {
    name: kind for name, (kind, _, _) in LISTED_FORMS.items()
}


@dataclass
class WrittenGraph:
    document: Json
    form: SourceForm
    operators: list[Operator]
    weights: list[Weight]
    constants: bytes
    """The file that the document's external slices point into; empty when it has none."""
    exposed: list[str] = field(default_factory=list)
    """The places, in words, where the document holds values that may be private."""
    reordered: bool = False


def write_graph(model: OnnxModel, proto: onnx.ModelProto) -> WrittenGraph:
    """`proto` is the model's own, or its copy with escaped text."""
    return _Writer(model, proto).write()


class _Writer:
    def __init__(self, model: OnnxModel, proto: onnx.ModelProto) -> None:
        self._proto = proto
        self._types = TypeWriter()
        self._literals = LiteralWriter(model, self._types)
        self._form = SourceForm(ir_version=proto.ir_version if abs(proto.ir_version) < 2**53 else None)
        self._weights: list[Weight] = []
        self._exposed: dict[str, None] = {}
        self._enclosing: list[Scope] = []
        # Before IR version 3 a model imported no opset, and there was only the first.
        self._opsets = read_opsets(proto.opset_import) or {"": 1}
        self._main = scopes.read_graph(proto.graph, ("graph",))
        self._functions = [
            scopes.read_function(function, ("functions", index))
            for index, function in enumerate(proto.functions)
        ]
        self._registry = Registry(set(map(_function_id, proto.functions)))
        self._structural = structural_constants(self._main, inputs_override=proto.ir_version >= 4)
        for scope in self._functions:
            self._structural |= structural_constants(scope, inputs_override=False)

    def write(self) -> WrittenGraph:
        main = Body(self._opsets)
        graph = self._main_graph(main)
        bodies = [Body(read_opsets(function.opset_import)) for function in self._proto.functions]
        functions = list(map(self._function, self._proto.functions, self._functions, bodies))
        self._registry.add_uncalled(self._opsets)
        pass_weights(main, list(zip(functions, bodies, strict=True)))
        graph["inputs"] += [{"name": weight.graph_input, "type": weight.type} for weight in self._weights]
        self._form.dimensions = self._types.renamed
        document = {
            "kind": "runlocal.graph",
            "protocol_version": "3.0",
            "operator_system": {"kind": "onnx", "opsets": opset_list(self._opsets)},
            "producer": _PRODUCER,
            "graph": graph,
            "functions": functions,
        }
        return WrittenGraph(
            document,
            self._form,
            list(self._registry.operators.values()),
            self._weights,
            bytes(self._literals.constants),
            list(self._exposed),
            any(scope.reordered for scope in self._structural),
        )

    def _main_graph(self, body: Body) -> Json:
        scope, graph = self._main, self._proto.graph
        inputs = [(value.name, self._types.boundary(value.type)) for value in graph.input]
        outputs = [(value.name, self._types.boundary(value.type)) for value in graph.output]
        initializers = []
        for name, holder, form, address in _initializers(scope):
            if name in self._structural[scope]:
                initializers.append(self._literals.tensor(cast(onnx.TensorProto, holder)))
                continue
            self._weights.append(Weight(name, verified_type(holder), address))
            if form == "sparse_initializer":
                self._form.sparse.append(name)
        fixed: dict[str, TypeText] = {tensor["name"]: tensor["type"] for tensor in initializers}
        fixed.update((weight.graph_input, weight.type) for weight in self._weights)
        if not fixed.keys().isdisjoint(scope.inputs):
            self._form.inputs = scope.inputs
            self._form.input_types = {name: kind for name, kind in inputs if fixed.get(name, kind) != kind}
        defined = dict(inputs) | fixed
        self._form.output_types = {name: kind for name, kind in outputs if defined.get(name, kind) != kind}
        return {
            "name": text(graph.name),
            "inputs": [{"name": name, "type": kind} for name, kind in inputs if name not in fixed],
            "outputs": [{"name": name, "type": defined.get(name, kind)} for name, kind in outputs],
            "initializers": initializers,
            "values": self._values(scope),
            "nodes": self._nodes(scope, body),
        }

    def _subgraph(self, scope: Scope, body: Body) -> Json:
        graph = scope.graph
        written: Json = {
            "name": text(graph.name),
            "inputs": [self._value(value) for value in graph.input],
            "outputs": [self._value(value) for value in graph.output],
            "initializers": [],
            "values": self._values(scope),
        }
        stand_ins, hiding = [], []
        for name, holder, form, address in _initializers(scope):
            if name not in self._structural.get(scope, ()):
                if name not in scope.inputs and self._can_lift(holder, "Identity", scope, body):
                    weight = self._lift(name, verified_type(holder), form, address, body)
                    stand_ins.append(self._stand_in("", "Identity", [weight], [name], body))
                    hiding += [name] if any(name in outer.defined for outer in self._enclosing) else []
                    continue
                self._exposed[f"the initializer {name!r} of a subgraph"] = None
            if isinstance(holder, onnx.SparseTensorProto):
                written.setdefault("sparse_initializers", []).append(self._literals.sparse_tensor(holder))
            else:
                written["initializers"].append(self._literals.tensor(holder))
        written["nodes"] = stand_ins + self._nodes(scope, body)
        for name in hiding:
            self._form.aliases[alias := self._free_names.claim(name, "weight", ".inner")] = name
            _rename(written, name, alias)
        return written

    def _function(self, function: onnx.FunctionProto, scope: Scope, body: Body) -> Json:
        if not function.name or "" in function.attribute:
            raise ConversionError("A local function, or one of its attributes, has no name. Give it one.")
        domain, name, overload = _function_id(function)
        written: Json = {
            "name": name,
            "domain": domain,
            "overload": overload,
            "inputs": list(scope.inputs),
            "outputs": scope.outputs,
            "attributes": list(map(text, function.attribute)),
            "nodes": self._nodes(scope, body),
        }
        if defaults := function.attribute_proto[:]:
            subgraphs = {default.name: scopes.read_subgraphs(default, ()) for default in defaults}
            written["attribute_defaults"] = spelled = self._attributes(name, defaults, subgraphs, body)
            for key in (key for key, default in spelled.items() if passed_on_may_be_private(default)):
                self._exposed[f"the default of {key!r} in {name}"] = None
        return written | {"opsets": opset_list(body.opsets)}

    def _values(self, scope: Scope) -> list[Json]:
        """The types stated for values between nodes. Exporters also leave repeats and entries for nothing."""
        if not scope.graph.value_info:
            return []
        between = {name for node in scope.nodes for name in node.outputs}.difference(scope.outputs, [""])
        stated = {name: value for value in scope.graph.value_info if (name := value.name) in between}
        return [{"name": name, "type": self._types.inner(value.type)} for name, value in stated.items()]

    def _value(self, value: onnx.ValueInfoProto) -> Json:
        return {"name": value.name, "type": self._types.inner(value.type)}

    def _nodes(self, scope: Scope, body: Body) -> list[Json]:
        holding = {"Constant": self._constant, "ConstantOfShape": self._constant_of_shape}
        self._enclosing.append(scope)
        nodes = [
            holding[node.op_type](node, scope, body)
            if node.op_type in holding and not node.domain
            else self._node(node, body)
            for node in scope.nodes
        ]
        self._enclosing.pop()
        return nodes

    def _node(self, node: NodeView, body: Body) -> Json:
        operator = self._operator(node.domain, node.op_type, node.overload, body)
        written = _node_record(node.name, operator, node.inputs, node.outputs)
        if node.attributes:
            written["attributes"] = self._attributes(operator.title, node.attributes, node.subgraphs, body)
            for name, attribute in written["attributes"].items():
                if not is_constant(node) and may_be_private(operator, name, attribute):
                    self._exposed[f"the attribute {name!r} of {operator.title}"] = None
        if operator.semantics == "local_function":
            body.calls.append(((operator.domain, operator.op_type, operator.overload), written))
        return written

    def _attributes(
        self, owner: str, attributes: list[AttributeProto], subgraphs: dict[str, list[Scope]], body: Body
    ) -> Json:
        written = {}
        for attribute in attributes:
            name = text(attribute.name)
            graphs = [self._subgraph(scope, body) for scope in subgraphs[name]] if name in subgraphs else None
            written[name] = self._literals.attribute(attribute, graphs)
        if len(written) < len(attributes) or "" in written:
            raise ConversionError(f"An attribute of {owner} has no name, or the name of another. Remove it.")
        return written

    def _operator(self, domain: str, op_type: str, overload: str, body: Body) -> Operator:
        if domain not in body.opsets:
            if domain not in self._opsets:
                raise ConversionError(
                    f"The operator {op_type} is in the domain {domain or 'ai.onnx'}, and the model imports "
                    "no opset for that. Add one to its opset_import."
                )
            body.opsets[domain] = self._opsets[domain]
        return self._registry.use(domain, op_type, overload, body.opsets[domain])

    def _constant(self, node: NodeView, scope: Scope, body: Body) -> Json:
        if not node.outputs or node.outputs[0] not in self._structural.get(scope, ()):
            found = _constant_value(node)
            if found is not None and self._can_lift(found[0], "Identity", scope, body):
                holder, form, steps = found
                address = (*scope.address, "node", node.position, "attribute", 0, *steps)
                weight = self._lift(node.outputs[0], verified_type(holder), form, address, body)
                return self._stand_in(node.name, "Identity", [weight], node.outputs, body)
            self._exposed[f"the Constant node that gives {', '.join(map(repr, node.outputs))}"] = None
        return self._node(node, body)

    def _constant_of_shape(self, node: NodeView, scope: Scope, body: Body) -> Json:
        fill = _fill_value(node)
        if (
            fill is None
            or not self._can_lift(fill, "Expand", scope, body)
            or is_plain_fill(self._literals.elements(fill))
        ):
            return self._node(node, body)
        address = (*scope.address, "node", node.position, "attribute", 0, "t")
        weight = self._lift(node.outputs[0], fixed_type(fill.data_type, []), "fill", address, body)
        return self._stand_in(node.name, "Expand", [weight, *node.inputs], node.outputs, body)

    def _can_lift(self, holder: Holder, stand_in: str, scope: Scope, body: Body) -> bool:
        # A graph that is an attribute's default was not traced: it has nowhere to capture a weight from.
        opset = body.opsets.get("", self._opsets.get("", 0))
        return scope in self._structural and carries(stand_in, layout_of(holder)[0], opset)

    def _lift(self, name: str, spelled_type: str, form: Form, address: Address, body: Body) -> str:
        """Make a weight an input of the main graph, under a name that no scope has."""
        graph_input = self._free_names.claim(name, "weight", ".value")
        self._weights.append(Weight(graph_input, spelled_type, address))
        self._form.lifted[graph_input] = form
        body.weights.append(graph_input)
        return graph_input

    def _stand_in(self, name: str, op_type: str, inputs: list[str], outputs: list[str], body: Body) -> Json:
        """The node in a lifted weight's place. Thanks to it, no other node or value changes."""
        return _node_record(name, self._operator("", op_type, "", body), inputs, outputs)

    @cached_property
    def _free_names(self) -> Namespace:
        used: list[Set[str]] = [
            names for scope in self._structural for names in (scope.defined, scope.captured)
        ]
        return Namespace(set().union(*used))


def _function_id(function: onnx.FunctionProto) -> FunctionKey:
    return plain_domain(text(function.domain)), text(function.name), text(function.overload)


def _node_record(name: str, operator: Operator, inputs: list[str], outputs: list[str]) -> Json:
    return {"name": name, "operator": operator.key, "inputs": inputs, "outputs": outputs, "attributes": {}}


def _rename(graph: Json, name: str, alias: str) -> None:
    """Rename a value of a written graph, also in the nested graphs that capture it."""
    for value in graph["outputs"]:
        value["name"] = alias if value["name"] == name else value["name"]
    for node in graph["nodes"]:
        for side in ("inputs", "outputs"):
            node[side] = [alias if used == name else used for used in node[side]]
        for attribute in node["attributes"].values():
            held = attribute.get("value")
            for inner in {"graph": [held], "graphs": held}.get(attribute["kind"], []):
                given = [*inner["inputs"], *inner["initializers"]]
                given += [sparse["values"] for sparse in inner.get("sparse_initializers", [])]
                if all(value["name"] != name for value in given):
                    _rename(inner, name, alias)


def _initializers(
    scope: Scope,
) -> Iterable[tuple[str, onnx.TensorProto | onnx.SparseTensorProto, Form, Address]]:
    for index, tensor in enumerate(scope.graph.initializer):
        yield tensor.name, tensor, "initializer", (*scope.address, "initializer", index)
    for index, sparse in enumerate(scope.graph.sparse_initializer):
        yield sparse.values.name, sparse, "sparse_initializer", (*scope.address, "sparse_initializer", index)


def _constant_value(node: NodeView) -> tuple[Holder, Form, Address] | None:
    """What holds the value of a well-formed Constant node, unless a function's caller supplies it."""
    if len(node.attributes) != 1 or node.inputs or node.overload or len(node.outputs) != 1:
        return None
    attribute = node.attributes[0]
    if attribute.ref_attr_name or _CONSTANT_FORMS.get(attribute.name) != attribute_type(attribute):
        return None
    form = cast(Form, attribute.name)
    if form == "value":
        return attribute.t, form, ("t",)
    if form == "sparse_value":
        return attribute.sparse_tensor, form, ("sparse_tensor",)
    return attribute, form, ()


def _fill_value(node: NodeView) -> onnx.TensorProto | None:
    if len(node.attributes) != 1 or len(node.inputs) != 1 or node.overload or len(node.outputs) != 1:
        return None
    attribute = node.attributes[0]
    usual = attribute.name == "value" and not attribute.ref_attr_name and attribute.t.dims == [1]
    return attribute.t if usual and attribute.t.data_type != onnx.TensorProto.STRING else None
