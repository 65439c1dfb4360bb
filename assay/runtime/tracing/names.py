"""The names that a group of nodes reads, and the names by which operators are known."""

from collections.abc import Iterable

import onnx

from assay.onnx_walk import FunctionKey, node_inputs

DEFAULT_DOMAIN = "ai.onnx"


def domain_name(domain: str) -> str:
    return domain or DEFAULT_DOMAIN


def function_key(function: onnx.FunctionProto) -> FunctionKey:
    return domain_name(function.domain), function.name, function.overload


def call_key(node: onnx.NodeProto) -> FunctionKey:
    return domain_name(node.domain), node.op_type, node.overload


def opsets_of(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_name(opset.domain): opset.version for opset in holder.opset_import}


def external_inputs(nodes: Iterable[onnx.NodeProto]) -> list[str]:
    """The distinct names that the nodes need and none of them produces, in the order of first use."""
    listed = list(nodes)
    produced = {name for node in listed for name in node.output}
    return list(dict.fromkeys(name for node in listed for name in node_inputs(node) if name not in produced))
