"""The names that nodes read, and the names by which nodes and their operators are known."""

from collections.abc import Iterable

import onnx

from assay.onnx_walk import names_read

DEFAULT_DOMAIN = "ai.onnx"

FunctionKey = tuple[str, str, str]
"""The domain, the name and the overload."""


def domain_name(domain: str) -> str:
    return domain or DEFAULT_DOMAIN


def function_key(function: onnx.FunctionProto) -> FunctionKey:
    return domain_name(function.domain), function.name, function.overload


def call_key(node: onnx.NodeProto) -> FunctionKey:
    return domain_name(node.domain), node.op_type, node.overload


def opsets_of(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_name(opset.domain): opset.version for opset in holder.opset_import}


def label(node: onnx.NodeProto) -> str:
    """The node's name. Many exporters name only the values, and then it is such as `Relu(y)`."""
    result = next(filter(None, node.output), None)
    return node.name or (f"{node.op_type}({result})" if result else node.op_type)


def node_inputs(node: onnx.NodeProto) -> list[str]:
    """The distinct names that a node needs: its inputs, and then those that its subgraphs capture."""
    return list(dict.fromkeys(filter(None, names_read(node))))


def external_inputs(nodes: Iterable[onnx.NodeProto]) -> list[str]:
    """The distinct names that the nodes need and none of them produces, in the order of first use."""
    listed = list(nodes)
    produced = {name for node in listed for name in node.output}
    return list(dict.fromkeys(name for node in listed for name in node_inputs(node) if name not in produced))
