"""Small valid requests, and their parts, as plain JSON. Each call makes a fresh copy for a case to spoil."""

import hashlib
import json
import math
from collections import Counter

from assay.protocol.bundle import Bundle
from assay.rules.check import check_bundle

GRAPH_FILE = "main.json"
DOCUMENT = f"/objects/{GRAPH_FILE}"
GRAPH = f"{DOCUMENT}/graph"
OPSET = 18
LOCAL_DOMAIN = "com.example"
SOME_DIGEST = "sha256:" + "a" * 64


# Parts of a graph document


def values(types):
    return [{"name": name, "type": stated} for name, stated in types.items()]


def attribute(kind, value):
    return {"kind": kind, "value": value}


def node(operator, inputs, outputs, name="", **attributes):
    """Value names come as a list, or as one text with spaces between them."""
    inputs, outputs = (side.split() if isinstance(side, str) else list(side) for side in (inputs, outputs))
    return {
        "name": name,
        "operator": operator,
        "inputs": inputs,
        "outputs": outputs,
        "attributes": attributes,
    }


def tensor(name, stated, elements, size=None):
    """An inline tensor. Give `size` unless its elements take whole bytes and are not strings."""
    if size is None:
        element = stated.partition("[")[0]
        digits = "".join(filter(str.isdigit, element.split("e")[0] if "float" in element else element))
        size = math.ceil(len(elements) * int(digits or {"float": 32, "double": 64, "bool": 8}[element]) / 8)
    return {"name": name, "type": stated, "bytes": size, "external": None, "values": list(elements)}


def external_tensor(name, stated, location, offset, length):
    piece = {"location": location, "offset": offset, "length": length, "encoding": "little_endian"}
    return {"name": name, "type": stated, "bytes": length, "external": piece, "values": None}


def graph(inputs, outputs, nodes, initializers=(), types=None):
    """`inputs`, `outputs` and `types` map value names to types."""
    return {
        "name": "",
        "inputs": values(inputs),
        "outputs": values(outputs),
        "initializers": list(initializers),
        "values": values(types or {}),
        "nodes": list(nodes),
    }


def local_function(name, inputs, outputs, nodes, attributes=(), **more):
    return {
        "name": name,
        "domain": LOCAL_DOMAIN,
        "overload": "",
        "inputs": inputs.split(),
        "outputs": outputs.split(),
        "attributes": list(attributes),
        "opsets": _opsets(OPSET),
        "nodes": list(nodes),
        **more,
    }


def document(main, functions=(), opset=OPSET):
    return {
        "kind": "runlocal.graph",
        "protocol_version": "3.0",
        "operator_system": {"kind": "onnx", "opsets": _opsets(opset)},
        "producer": {"name": "tests", "version": "1"},
        "graph": main,
        "functions": list(functions),
    }


def _opsets(opset):
    return [{"domain": "", "version": opset}, {"domain": LOCAL_DOMAIN, "version": 1}]


# Parts of a request


def json_file(content, role="model"):
    return {"role": role, "format": "json", "content": content}


def bytes_file(data, role="model", format="bytes/application/octet-stream", **more):
    digest = "sha256:" + hashlib.sha256(data).hexdigest()
    return {"role": role, "format": format, "size_bytes": len(data), "digest": digest, **more}


def function(inputs, outputs, body=None, weights=None, **more):
    """A port is a type, or its whole record. With no body, the function is a black box."""
    made = {
        "inputs": _ports(inputs),
        "outputs": dict(outputs),
        "body": body or {"kind": "black_box", "binding": "kernel", "version": "v1"},
    }
    return made | ({"weights": _ports(weights)} if weights else {}) | more


def _ports(ports):
    return {name: {"type": port} if isinstance(port, str) else port for name, port in ports.items()}


def onnx_operator(op_type, uses=1, **more):
    entry = {"kind": "onnx", "domain": "", "op_type": op_type, "opset": OPSET, "semantics": "onnx"}
    return entry | {"uses": uses} | more


def unknown(subject="/source", purpose="fact"):
    """An entry of "knowledge"."""
    return {
        "kind": "unknown",
        "purpose": purpose,
        "subjects": [subject],
        "question": "Which?",
        "why": "not_seen",
    }


def request_with(functions, **sections):
    """The entrypoint "run" calls the function "main"."""
    return {
        "kind": "runlocal.workload",
        "protocol_version": "5.1",
        "name": "tiny",
        "version": "r1",
        "previous": None,
        "source": {"name": "program", "version": "v1", "coverage": {"kind": "complete"}},
        "files": {},
        "functions": functions,
        "entrypoints": {"run": {"function": "main"}},
        "examples": {},
        **sections,
    }


# Whole requests


def black_box_request():
    """main(x: float[2,4]) -> y: float[2,4], with no graph and no file."""
    return request_with({"main": function({"x": "float[2,4]"}, {"y": "float[2,4]"})})


def request_for(graph_document, weights=()):
    """The function "main" has the graph's interface, with the named inputs as weight ports."""
    main = graph_document["graph"]
    inputs, outputs = (
        {value["name"]: value["type"] for value in main[side]} for side in ("inputs", "outputs")
    )
    ports = {name: inputs.pop(name) for name in weights}
    functions = {"main": function(inputs, outputs, {"kind": "graph", "graph": GRAPH_FILE}, ports)}
    return register_operators(request_with(functions, files={GRAPH_FILE: json_file(graph_document)}))


def graph_request():
    """main(x: float[2,4]) -> y: float[2,4] with the weight w: float[4,4]. y = relu(h), h = product(x, w)."""
    nodes = [node("MatMul", "x w", "h", "product"), node("Relu", "h", "y", "relu")]
    main = graph(
        {"x": "float[2,4]", "w": "float[4,4]"}, {"y": "float[2,4]"}, nodes, types={"h": "float[2,4]"}
    )
    return request_for(document(main), weights=["w"])


def steps_request():
    """main runs graph_request's function, as "layer", twice: "first" on the slot w0, "second" on w1."""
    request = graph_request()
    steps = {
        "first": {"call": "layer", "inputs": {"x": {"input": "x"}}, "weights": {"w": "w0"}},
        "second": {
            "call": "layer",
            "inputs": {"x": {"step": "first", "output": "y"}},
            "weights": {"w": "w1"},
        },
    }
    body = {"kind": "steps", "steps": steps, "outputs": {"y": {"step": "second", "output": "y"}}}
    main = function({"x": "float[2,4]"}, {"y": "float[2,4]"}, body)
    request["functions"] = {"main": main, "layer": request["functions"]["main"]}
    request["weights"] = {"w0": {"type": "float[4,4]"}, "w1": {"type": "float[4,4]"}}
    return request


def torch_request():
    """graph_request's interface in Torch: the module "Linear" with the weight w, then the callable "relu"."""
    request = graph_request()
    document_of(request)["operator_system"] = {"kind": "torch", "environment": "cpu"}
    graph_of(request)["nodes"] = [
        node("Linear", "x w", "h")
        | {"arguments": {"input": {"tensor": "x"}}, "module_state": {"weight": "w"}},
        node("relu", "h", "y") | {"arguments": {"input": {"tensor": "h"}}},
    ]
    linear = {
        "kind": "module",
        "implementation": {"kind": "api", "callable": "torch.nn.Linear"},
        "constructor": {"in_features": 4, "out_features": 4, "bias": False},
        "training": False,
        "parameters": ["weight"],
        "buffers": [],
    }
    request["environments"] = {"cpu": {"kind": "torch", "python": "3.12.3", "packages": {"torch": "2.8.0"}}}
    request["operators"] = {
        key: {"kind": "torch", "environment": "cpu", "definition": definition, "uses": 1}
        for key, definition in {"Linear": linear, "relu": {"kind": "api", "callable": "torch.relu"}}.items()
    }
    return request


# Looking into a request, and adding to it


def document_of(request, file=GRAPH_FILE):
    return request["files"][file]["content"]


def graph_of(request, file=GRAPH_FILE):
    return document_of(request, file)["graph"]


def register_operators(request):
    """Write "operators" afresh from the ONNX graphs. A node's key is its op_type, or its local function."""
    contents = [file.get("content") for file in request["files"].values()]
    documents = [content for content in contents if isinstance(content, dict) and "graph" in content]
    uses = Counter(key for content in documents for key in _applied(content))
    opset = documents[0]["operator_system"]["opsets"][0]["version"]
    request["operators"] = {key: onnx_operator(key, count, opset=opset) for key, count in uses.items()}
    for key in (defined["name"] for content in documents for defined in content["functions"]):
        local = {"domain": LOCAL_DOMAIN, "opset": 1, "semantics": "local_function"}
        request["operators"][key] = onnx_operator(key, uses[key], **local)
    return request


def _applied(value):
    if isinstance(value, dict) and "operator" in value:
        yield value["operator"]
    for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _applied(member)


def add_extension(request, slot, payload=None, name="ext", schema=None):
    """Define an extension with its two files, NAME.schema and NAME.spec. Returns one use of it."""
    request["files"][f"{name}.schema"] = json_file(
        {"type": "object"} if schema is None else schema, "extension"
    )
    request["files"][f"{name}.spec"] = json_file("What the extension means.", "extension")
    files = {"schema": f"{name}.schema", "specification": f"{name}.spec"}
    request.setdefault("extensions", {})[name] = {"slot": slot, "name": name, "version": "1", **files}
    return {"kind": "extension", "extension": name, "payload": {} if payload is None else payload}


def with_bytes(target, name, data, role="model", format="bytes/application/octet-stream"):
    """A Bundle of the request, or of the bundle, with one more file that travels as bytes."""
    bundle = target if isinstance(target, Bundle) else Bundle(target)
    bundle.request["files"][name] = bytes_file(data, role, format)
    return Bundle(bundle.request, {**bundle.objects, name: data})


def contract_digest(target):
    return check_bundle(target if isinstance(target, Bundle) else Bundle(target)).contract_digest


def as_text(value):
    return json.dumps(value).encode()
