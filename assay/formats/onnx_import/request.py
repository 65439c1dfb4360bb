"""Write the request of an imported model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from assay.formats.onnx_import.graph_document import WrittenGraph
from assay.formats.onnx_import.interface import FUNCTION, TYPE_EXTENSION, UNKNOWN_TYPE, Interface, Port
from assay.formats.onnx_import.literals import CONSTANTS_FILE, Json
from assay.formats.onnx_import.names import request_name
from assay.formats.onnx_import.operators import Operator
from assay.formats.onnx_import.source_form import configuration_of
from assay.formats.safetensors_file import RAW
from assay.protocol import type_extension
from assay.protocol.canonical import canonical_json
from assay.protocol.hashing import digest_bytes, digest_file

GRAPH_FILE = "graph.json"


@dataclass
class Files:
    """A request's `files`, and the objects that travel with it."""

    records: Json = field(default_factory=dict)
    objects: dict[str, bytes | Path] = field(default_factory=dict)

    def add(self, name: str, role: str, format: str, data: bytes | Path) -> str:
        if isinstance(data, Path):
            size, digest = data.stat().st_size, digest_file(data)
        else:
            size, digest = len(data), digest_bytes(data)
        self.records[name] = {"role": role, "format": format, "size_bytes": size, "digest": digest}
        self.objects[name] = data
        return name


def write_request(
    name: str,
    written: WrittenGraph,
    interface: Interface,
    files: Files,
    examples: Json,
    *,
    public_weights: bool,
    public_inputs: bool,
) -> Json:
    name = request_name(name)
    function = {
        "inputs": {port.name: _port(port, public_inputs) for port in interface.inputs.values()},
        "outputs": {port.name: port.type_fact for port in interface.outputs.values()},
        "weights": {port.name: _port(port, public_weights) for port in interface.weights.values()},
        "body": _body(written, interface, files),
    }
    request = {
        "kind": "runlocal.workload",
        "protocol_version": "5.1",
        "name": name,
        "version": "r1",
        "previous": None,
        "source": {
            "name": name,
            # The file's digest or its model_version would tie the contract digest to the weights.
            "version": "unversioned",
            "configuration": configuration_of(written.form),
            "coverage": {"kind": "complete"},
        },
        "files": files.records,
        "functions": {FUNCTION: function},
        "entrypoints": {FUNCTION: {"function": FUNCTION}},
        "operators": {operator.key: _operator(operator) for operator in written.operators},
        "examples": examples,
    }
    if knowledge := _unknowns(written.operators, interface):
        request["knowledge"] = knowledge
    if interface.has_containers():
        request["extensions"] = {TYPE_EXTENSION: _type_extension(files)}
    return request


def _port(port: Port, public: bool) -> Json:
    return {"type": port.type_fact, "private": False} if public else {"type": port.type_fact}


def _body(written: WrittenGraph, interface: Interface, files: Files) -> Json:
    files.add(GRAPH_FILE, "model", "json", canonical_json(written.document))
    optional: Json = {
        "inputs": _renamed(interface.inputs),
        "outputs": _renamed(interface.outputs),
        "weights": {port: {"graph_input": name} for port, name in _renamed(interface.weights).items()},
    }
    if written.constants:
        files.add(CONSTANTS_FILE, "model", RAW, written.constants)
        optional["external_data"] = [{"location": CONSTANTS_FILE, "file": CONSTANTS_FILE}]
    return {"kind": "graph", "graph": GRAPH_FILE} | {key: value for key, value in optional.items() if value}


def _renamed(ports: Mapping[str, Port]) -> dict[str, str]:
    return {port.name: name for name, port in ports.items() if port.name != name}


def _operator(operator: Operator) -> Json:
    record: Json = {"kind": "onnx", "domain": operator.domain, "op_type": operator.op_type}
    if operator.overload:
        record["overload"] = operator.overload
    semantics = (
        {"unknown": f"meaning.{operator.key}"} if operator.semantics == "unknown" else operator.semantics
    )
    return record | {"opset": operator.opset, "semantics": semantics, "uses": operator.uses}


def _unknowns(operators: list[Operator], interface: Interface) -> Json:
    entries = {
        f"meaning.{operator.key}": _unknown(
            [f"/operators/{operator.key}/semantics"],
            f"What does {operator.title} compute at opset {operator.opset}? "
            "Neither ONNX nor a function of the model defines it.",
        )
        for operator in operators
        if operator.semantics == "unknown"
    }
    if pointers := interface.unknown_types():
        question = "What types do these ports have? The model states no rank for them, or no type at all."
        entries[UNKNOWN_TYPE] = _unknown(pointers, question)
    return entries


def _unknown(subjects: list[str], question: str) -> Json:
    return {
        "kind": "unknown",
        "purpose": "fact",
        "subjects": subjects,
        "question": question,
        "why": "cannot_tell",
    }


def _type_extension(files: Files) -> Json:
    return {
        **type_extension.IDENTITY,
        "schema": files.add("onnx_type.schema.json", "extension", "json", type_extension.SCHEMA),
        "specification": files.add(
            "onnx_type.txt", "extension", "bytes/text/plain", type_extension.SPECIFICATION
        ),
    }
