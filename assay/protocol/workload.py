"""A bundle in the form that rules and runners use: typed, elaborated, with its files verified."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from assay.protocol.bundle import Bundle
from assay.protocol.digests import Digests, compute_digests
from assay.protocol.elaboration import elaborate
from assay.protocol.file_bytes import FileBytes, Lookup, parse_documents, verify_files
from assay.protocol.findings import DocumentError, Finding
from assay.protocol.json_text import collector_paused
from assay.protocol.model.bodies import GraphBody
from assay.protocol.model.graph import GraphDocument
from assay.protocol.model.request import Request
from assay.protocol.shapes import Reading
from assay.protocol.strict_json import require_strict
from assay.protocol.structure import SPOILED, read_graph, read_request, resembles


@dataclass(frozen=True)
class Workload:
    """Its three maps are keyed by file name."""

    bundle: Bundle
    request: Request
    """Defaults filled, and no "*" or `lift` left but the weight groups of examples."""
    files: Mapping[str, FileBytes]
    """Every file that states its bytes."""
    documents: Mapping[str, Any]
    """The value of every JSON file whose bytes are at hand."""
    graphs: Mapping[str, GraphDocument]
    """Every graph document that a body names and whose bytes are at hand."""
    digests: Digests | None
    """None when the request's structure is faulty, or a file does not state its bytes."""

    def elaborated(self) -> dict[str, Any]:
        """The request as plain JSON. It is itself a request, with the same digests."""
        plain: dict[str, Any] = msgspec.to_builtins(self.request)
        return plain


def load_workload(bundle: Bundle, lookup: Lookup | None = None) -> Workload:
    """Raises DocumentError on any fault of JSON, structure or file bytes. It applies no other rule."""
    workload, findings = inspect_workload(bundle, lookup)
    if workload is None or findings:
        raise DocumentError(findings)
    return workload


def stated_digests(request: Any) -> Digests | None:
    """The digests of a request, taking its word for each file. None when its structure is faulty."""
    workload, _ = inspect_workload(Bundle(request))
    return workload.digests if workload else None


def inspect_workload(bundle: Bundle, lookup: Lookup | None = None) -> tuple[Workload | None, list[Finding]]:
    """As much of a workload as its faults allow (see `structure`), and those faults."""
    try:
        require_strict(bundle.request)
    except DocumentError as refusal:
        return None, list(refusal.findings)
    reading = Reading()
    with collector_paused():
        request = read_request(bundle.request, reading)
        if request is None:
            return None, reading.findings
        request = elaborate(request, bundle.request, reading)
        return _gather(bundle, request, lookup, reading), reading.findings


def _gather(bundle: Bundle, request: Request, lookup: Lookup | None, reading: Reading) -> Workload:
    if request.files is SPOILED:
        return Workload(bundle, request, {}, {}, {}, None)
    is_sound = not reading.findings
    files = verify_files(request.files, bundle.objects, lookup, reading)
    documents = parse_documents(request.files, files, reading)
    graphs = {
        name: graph
        for name in _graph_files(request, documents)
        if resembles(documents.get(name), GraphDocument)
        and (graph := read_graph(documents[name], ("objects", name), reading))
    }
    digests = compute_digests(request, files) if is_sound and len(files) == len(request.files) else None
    return Workload(bundle, request, files, documents, graphs, digests)


def _graph_files(request: Request, documents: Mapping[str, Any]) -> list[str]:
    if request.functions is SPOILED:
        return [name for name in documents if request.files[name].role == "model"]
    bodies = (function.body for function in request.functions.values())
    return list(dict.fromkeys(body.graph for body in bodies if isinstance(body, GraphBody)))


def has_local_weights(example: dict[str, Any]) -> bool:
    """Whether an example, as its request states it, takes any weight from `private/`."""
    return any(one["source"]["kind"] == "local" for one in example.get("weights", {}).values())
