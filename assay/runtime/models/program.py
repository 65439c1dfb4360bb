"""Open a checked bundle for running, with the files that it keeps elsewhere."""

from dataclasses import replace
from pathlib import Path

from assay.errors import MissingValueError
from assay.formats.learned_files import learned_files
from assay.formats.onnx_import.examples import MADE_UP_NOTE
from assay.protocol.bundle import Bundle
from assay.protocol.file_bytes import Lookup
from assay.protocol.findings import DocumentError
from assay.protocol.model.bodies import GraphBody
from assay.protocol.model.files import UrlLocation
from assay.protocol.model.request import Request
from assay.protocol.model.sources import FileSource
from assay.protocol.workload import Workload, load_workload
from assay.rules.check import check_bundle
from assay.runtime.target import Target
from assay.runtime.workloads.program import Program
from assay.runtime.workloads.sources import Sources
from assay.settings import Settings


def open_program(
    bundle: Bundle, lookup: Lookup | None, settings: Settings, target: Target, scratch: Path
) -> Program:
    """Downloads go to the folder `scratch`, which must last as long as the program."""
    workload, absences = load_workload(bundle, lookup), dict[str, str]()
    if settings.fetch_urls and (fetched := _fetch(workload, scratch, absences)):
        files = bundle.request["files"]
        local = {
            name: {key: files[name][key] for key in files[name].keys() - {"location"}} for name in fetched
        }
        bundle = replace(
            bundle, request=bundle.request | {"files": files | local}, objects={**bundle.objects, **fetched}
        )
        require_valid(bundle, lookup, settings)  # The earlier check could not look inside these files.
        workload = load_workload(bundle, lookup)
    program = Program(workload, Sources(workload, absences), target, settings.allow_inline_source)
    if not settings.publish_weights and any(
        one.note == MADE_UP_NOTE for one in workload.request.examples.values()
    ):
        program.private_files = frozenset(learned_files(workload))
    return program


def require_valid(bundle: Bundle, lookup: Lookup | None, settings: Settings) -> None:
    report = check_bundle(
        bundle, lookup=lookup, allow_stored=settings.allow_stored, allow_urls=settings.allow_urls
    )
    if not report.valid:
        raise DocumentError([finding for finding in report.findings if finding.severity == "error"])


def _fetch(workload: Workload, scratch: Path, absences: dict[str, str]) -> dict[str, Path]:
    from assay.runtime.workloads.downloads import download  # Few runs need TLS.

    fetched = {}
    for number, name in enumerate(sorted(_files_to_run(workload.request))):
        if isinstance(location := workload.request.files[name].location, UrlLocation):
            try:
                download(name, location.url, workload.files[name], scratch / f"url-{number}")
                fetched[name] = scratch / f"url-{number}"
            except MissingValueError as absence:
                absences[name] = str(absence)
    return fetched


def _files_to_run(request: Request) -> set[str]:
    """Provenance and evidence stay where they are."""
    names = set()
    for function in request.functions.values():
        if isinstance(function.body, GraphBody):
            names |= {function.body.graph, *(entry.file for entry in function.body.external_data)}
    for example in request.examples.values():
        for bindings in (example.inputs, example.weights, example.state, example.outputs or {}):
            names |= {each.source.file for each in bindings.values() if isinstance(each.source, FileSource)}
    return names
