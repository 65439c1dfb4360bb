"""Restate what ONNX Runtime tolerates and the protocol forbids, so that it computes the same and is legal.

Each step yields its warning before it changes anything. Asking for the first warning therefore leaves a
model alone, and a sound model is never copied.
"""

from collections.abc import Iterator
from itertools import count

import onnx

from assay.formats.onnx_file import OnnxModel
from assay.onnx_walk import FunctionKey, all_nodes, nodes_within, plain_domain, subgraphs_of

_Body = onnx.GraphProto | onnx.FunctionProto

_IMPLIED_DOMAINS = ("", "ai.onnx.ml", "com.microsoft")
"""ONNX Runtime takes its newest opset of these when a model imports none."""
_MOST_FUNCTION_COPIES = 1000


def restated(model: OnnxModel) -> tuple[OnnxModel, tuple[str, ...]]:
    """The model itself, or a legal copy and a sentence for each change."""
    if next(_restate(model.proto), None) is None:
        return model, ()
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    changes = tuple(dict.fromkeys(_restate(proto)))
    return OnnxModel(model.path, proto), changes


def _restate(proto: onnx.ModelProto) -> Iterator[str]:
    yield from _declare_attributes(proto)
    yield from _fit_calls(proto)
    graphs = [proto.graph, *(graph for node in all_nodes(proto) for graph in subgraphs_of(node.attribute))]
    for graph in graphs:
        yield from _keep_last_initializers(graph)
    yield from _copy_repeated_outputs(graphs)
    yield from _import_implied_domains(proto)


def _keep_last_initializers(graph: onnx.GraphProto) -> Iterator[str]:
    last = {tensor.name: index for index, tensor in enumerate(graph.initializer)}
    for index in reversed(range(len(graph.initializer))) if len(last) < len(graph.initializer) else ():
        if last[name := graph.initializer[index].name] != index:
            yield f"Two initializers are called {name!r}. The bundle keeps the last, as ONNX Runtime does."
            del graph.initializer[index]


def _copy_repeated_outputs(graphs: list[onnx.GraphProto]) -> Iterator[str]:
    """Only in the main graph. Where a branch lists an output twice, ONNX Runtime leaves one unwritten."""
    main, seen = graphs[0], set()
    for output in main.output:
        # Identity takes no map, and protobuf refuses to write a name that is not UTF-8.
        if (name := output.name) in seen and isinstance(name, str) and "map_type" not in str(output.type):
            taken = {made for graph in graphs for node in graph.node for made in node.output}
            taken.update(value.name for graph in graphs for value in graph.input)
            taken.update(tensor.name for graph in graphs for tensor in graph.initializer)
            copy = _free_name(name, taken)
            yield f"The output {name!r} is listed twice. The bundle calls the repeat {copy!r}."
            main.node.add(op_type="Identity", input=[name], output=[copy])
            output.name = copy
        seen.add(name)


def _import_implied_domains(proto: onnx.ModelProto) -> Iterator[str]:
    imported = {plain_domain(entry.domain) for entry in proto.opset_import}
    if not imported:  # Before IR version 3 a model imported nothing, and meant the first opset.
        return
    needed: dict[str, int] = {}
    bodies: list[_Body] = [proto.graph, *proto.functions]
    for body in bodies:
        known = imported.union(plain_domain(entry.domain) for entry in getattr(body, "opset_import", ()))
        for node in nodes_within(body):
            if (domain := plain_domain(node.domain)) not in known and domain in _IMPLIED_DOMAINS:
                standard = onnx.defs.has(node.op_type, domain)
                newest = onnx.defs.get_schema(node.op_type, domain).since_version if standard else 1
                needed[domain] = max(needed.get(domain, 1), newest)
    for domain, version in needed.items():
        yield (
            f"The model uses the domain {domain or 'ai.onnx'} and imports no opset for it. "
            f"The bundle imports opset {version}, which has the newest form of each operator."
        )
        proto.opset_import.add(domain=domain, version=version)


def _declare_attributes(proto: onnx.ModelProto) -> Iterator[str]:
    for function in proto.functions:
        referred = {one.ref_attr_name for node in nodes_within(function) for one in node.attribute}
        for name in sorted(name for name in referred - _declared(function) if name and isinstance(name, str)):
            yield f"The function {function.name} uses {name!r} and does not declare it. The bundle does."
            function.attribute.append(name)


def _fit_calls(proto: onnx.ModelProto) -> Iterator[str]:
    functions: dict[FunctionKey, onnx.FunctionProto] = {
        (plain_domain(function.domain), function.name, function.overload): function
        for function in proto.functions
        # A runtime prefers its own operator to a function of the same name.
        if function.overload or not onnx.defs.has(function.name, plain_domain(function.domain))
    }
    copies: dict[tuple[FunctionKey, frozenset[str]], str] = {}
    bodies: list[_Body] = [proto.graph, *proto.functions] if functions else []
    for node in (node for body in bodies for node in nodes_within(body)):
        identity = plain_domain(node.domain), node.op_type, node.overload
        if (function := functions.get(identity)) is None:
            continue
        for index in reversed(range(len(node.attribute))):
            if (name := node.attribute[index].name) not in _declared(function):
                yield f"A call passes {name!r} to {function.name}, which ignores it. The bundle omits it."
                del node.attribute[index]
        absent = frozenset(function.attribute).difference(one.name for one in node.attribute)
        if absent and len(copies) < _MOST_FUNCTION_COPIES:
            yield (
                f"A call of {function.name} omits {', '.join(sorted(map(repr, absent)))}. "
                "The bundle calls a copy of the function that does without."
            )
            if (identity, absent) not in copies:
                bodies.append(copy := _copy_without(function, absent, proto))
                copies[identity, absent] = copy.name
            node.op_type = copies[identity, absent]


def _copy_without(
    function: onnx.FunctionProto, absent: frozenset[str], proto: onnx.ModelProto
) -> onnx.FunctionProto:
    """A reference to an attribute that is not given leaves its node with that attribute's own default."""
    name = _free_name(f"{function.name}", {other.name for other in proto.functions})
    copy = proto.functions.add()
    copy.CopyFrom(function)
    copy.name = name
    for index in reversed(range(len(copy.attribute))):
        if copy.attribute[index] in absent:
            del copy.attribute[index]
    for node in nodes_within(copy):
        for index in reversed(range(len(node.attribute))):
            if node.attribute[index].ref_attr_name in absent:
                del node.attribute[index]
    return copy


def _declared(function: onnx.FunctionProto) -> set[str]:
    return {*function.attribute, *(default.name for default in function.attribute_proto)}


def _free_name(stem: str, taken: set[str]) -> str:
    return next(name for number in count(2) if (name := f"{stem}_{number}") not in taken)
