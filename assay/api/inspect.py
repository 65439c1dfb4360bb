"""Describe one model without running it."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

import onnx

from assay.api.export_model import export_model, kind_of
from assay.errors import ConversionError, InvalidModelError, UsageError
from assay.formats.neataptic.importer import read_neataptic
from assay.formats.onnx_file import OnnxModel, open_model
from assay.formats.onnx_import.redaction import WeightSummary, redact
from assay.formats.values import describe_type
from assay.graph.capture import Capture, capture_of
from assay.graph.lineage import analyse
from assay.graph.symbols import SymbolLineage
from assay.onnx_walk import all_nodes, plain_domain
from assay.protocol.bundle import read_bundle
from assay.protocol.model.bodies import GraphBody
from assay.protocol.workload import load_workload
from assay.scratch import ScratchFolder


@dataclass(frozen=True)
class PortSummary:
    name: str
    type: str
    """As the model declares it. The lineage has the shape that follows from the graph."""
    has_default: bool


@dataclass(frozen=True)
class OperatorSummary:
    domain: str
    op_type: str
    overload: str
    count: int
    """Its nodes as they are written, in subgraphs and local functions too."""
    is_function: bool


@dataclass(frozen=True)
class Inspection:
    model: str
    ir_version: int
    opsets: Mapping[str, int]
    inputs: tuple[PortSummary, ...]
    outputs: tuple[PortSummary, ...]
    operators: tuple[OperatorSummary, ...]
    weights: tuple[WeightSummary, ...]
    lineage: SymbolLineage
    capture: Capture


def inspect(path: str | os.PathLike[str], *, growing: Iterable[str] = ()) -> Inspection:
    """Describe an ONNX file, a NeatapticTS file, or a bundle that exports to ONNX. It shows no private value.

    `growing` names the dimensions of the inputs that change from one run to the next.
    """
    source, name = Path(path), os.fspath(path)
    if not source.exists():
        raise UsageError(f"{name} does not exist. Name an ONNX file, a NeatapticTS file or a bundle.")
    if source.is_dir() and not (source / "workload.json").exists():
        models = sorted(file for file in source.iterdir() if file.suffix.lower() == ".onnx")
        example = f", such as {models[0]}" if models else ""
        raise UsageError(f"{name} is a folder with no workload.json. Name a model's file{example}.")
    match kind_of(source):
        case "onnx":
            return _describe(name, open_model(source), growing)
        case "neataptic":
            return _describe(name, OnnxModel(source, read_neataptic(source).model), growing)
    with ScratchFolder("inspect") as scratch:
        export_model(source, exported := scratch / "model.onnx")
        return _describe(name, open_model(exported), growing, _weight_ports(source))


def _weight_ports(bundle: Path) -> set[str]:
    """A bundle's author may have made a weight of what looks like a mere shape."""
    return {
        function.body.graph_weight(port)
        for function in load_workload(read_bundle(bundle)).request.functions.values()
        if isinstance(function.body, GraphBody)
        for port in function.weights
    }


def _describe(
    name: str, model: OnnxModel, growing: Iterable[str], private: Set[str] = frozenset()
) -> Inspection:
    try:
        redacted = redact(model, private)
    except ConversionError as error:
        raise InvalidModelError(f"{name} is not a usable model. {error}") from error
    proto = redacted.proto
    analysis = analyse(proto, redacted.array)
    required = {info.name for info in OnnxModel(model.path, proto).required_inputs}
    return Inspection(
        name,
        proto.ir_version,
        {plain_domain(str(entry.domain)): entry.version for entry in proto.opset_import},
        tuple(_port(info, info.name not in required) for info in proto.graph.input),
        tuple(_port(info, False) for info in proto.graph.output),
        _operators(proto),
        redacted.weights,
        analysis.lineage,
        capture_of(proto, analysis, growing),
    )


def _port(info: onnx.ValueInfoProto, has_default: bool) -> PortSummary:
    return PortSummary(info.name, describe_type(info.type), has_default)


def _operators(model: onnx.ModelProto) -> tuple[OperatorSummary, ...]:
    local = {(plain_domain(body.domain), body.name, body.overload) for body in model.functions}
    counts = Counter(
        (plain_domain(str(node.domain)), str(node.op_type), str(node.overload)) for node in all_nodes(model)
    )
    ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    return tuple(OperatorSummary(*key, count, key in local) for key, count in ranked)
