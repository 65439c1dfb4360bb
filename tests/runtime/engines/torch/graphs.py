"""Small Torch graphs, written in place and compiled."""

import numpy as np

from assay.formats.values import describe_value
from assay.protocol.bundle import Bundle
from assay.protocol.workload import load_workload
from assay.runtime.engines.torch import compile_torch_graph
from tests.rules import builders

ANY = {"proto": "?"}
X = np.linspace(-2, 3.5, 12, dtype=np.float32).reshape(3, 4)


def api(name):
    return {"kind": "api", "callable": name}


def source(code, name="f"):
    return {"kind": "source", "callable": name, "code": code}


def module(implementation, parameters="", buffers="", **constructor):
    return {
        "kind": "module",
        "implementation": api(implementation) if isinstance(implementation, str) else implementation,
        "constructor": constructor,
        "training": False,
        "parameters": parameters.split(),
        "buffers": buffers.split(),
    }


def call(definition, outputs="y", state=None, /, **arguments):
    """A definition and its node. Text names a callable or a tensor, and a number or list is a literal."""
    arguments = {name: _argument(stated) for name, stated in arguments.items()}
    read = [name for one in arguments.values() for name in one.get("tensors", [one.get("tensor")]) if name]
    node = builders.node("", dict.fromkeys([*read, *(state or {}).values()]), outputs)
    node |= {"arguments": arguments} | ({"module_state": state} if state else {})
    return api(definition) if isinstance(definition, str) else definition, node


def _argument(stated):
    return stated if isinstance(stated, dict) else {"tensor" if isinstance(stated, str) else "value": stated}


def compiled(calls, inputs, outputs="y", *, types=None, packages=None, parts=None, data=b"", **options):
    """`types` states the types of values that are no inputs, and `parts` adds keys to the graph."""
    types = dict(types or {})
    boundary = {name: types.pop(name, ANY) for name in outputs.split()}
    nodes = [node | {"operator": f"op{index}"} for index, (_, node) in enumerate(calls)]
    document = builders.document(builders.graph(inputs, boundary, nodes, types=types) | (parts or {}))
    document["operator_system"] = {"kind": "torch", "environment": "cpu"}
    request = builders.request_with(
        {"main": builders.function({}, {"y": "float[]"}, {"kind": "graph", "graph": "g"})},
        files={"g": builders.json_file(document)},
        environments={
            "cpu": {"kind": "torch", "python": "3.12.3", "packages": packages or {"torch": "2.13.0"}}
        },
        operators={
            f"op{index}": {"kind": "torch", "environment": "cpu", "definition": definition, "uses": 1}
            for index, (definition, _) in enumerate(calls)
        },
    )
    workload = load_workload(Bundle(request))
    return compile_torch_graph(
        workload.request,
        workload.graphs["g"],
        lambda location, offset, length: data[location][offset : offset + length],
        **{"allow_inline_source": True} | options,
    )


def run(calls, feeds=None, outputs="y", **options):
    feeds = {"x": X} if feeds is None else feeds
    inputs = {name: describe_value(array) for name, array in feeds.items()}
    return compiled(calls, inputs, outputs, **options)(feeds)
