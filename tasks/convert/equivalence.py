"""Record in a converted workload whether it computes what its source does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from assay._version import __version__
from assay.errors import AssayError
from assay.fidelity.checks.reference import check_references
from assay.fidelity.results import Status
from assay.formats.onnx_export import export_onnx, structural_difference
from assay.formats.onnx_export.equivalence import computation_of
from assay.formats.onnx_import import Conversion
from assay.formats.values import Example
from assay.outside_faults import raise_if_outside_fault
from assay.protocol.bundle import read_bundle
from assay.protocol.findings import DocumentError
from assay.protocol.workload import stated_digests
from assay.runtime.inputs.examples import tolerance_for
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.target import Target
from assay.scratch import ScratchFolder
from assay.settings import Settings

ENTRY = "source_equivalence"

_STRUCTURAL = (
    "The model was rebuilt from the graph document and compared with the file: opsets, interfaces, nodes, "
    "attributes and constants are equal, and each weight port stands where its tensor stood."
)


@dataclass(frozen=True)
class Tally:
    """The examples that could tell the two models apart, and those of them on which both agreed."""

    cases: int = 0
    passed: int = 0

    @property
    def outcome(self) -> Literal["supports", "refutes", "inconclusive"]:
        return "inconclusive" if not self.cases else "supports" if self.passed == self.cases else "refutes"


def with_source_evidence(
    conversion: Conversion,
    examples: Sequence[Example],
    model_digest: str | None,
    settings: Settings,
    contain: Callable[..., Tally] = lambda function, *arguments: function(*arguments),
    kind: str = "onnx",
) -> Conversion:
    """`contain` calls a function that runs models, in a sandbox if the caller is not in one already.

    The claim names the file's digest, so that new weights make a new revision though they are private.
    """
    request = conversion.bundle.request
    try:
        workload = computation_of(conversion.bundle)
    except DocumentError:
        workload = None
    if (digests := workload.digests if workload else stated_digests(request)) is None:
        return conversion
    evidence: dict[str, Any] = {
        "kind": "proved",
        "purpose": "source_equivalence",
        "subjects": [f"/functions/{name}" for name in request["functions"]],
        "outcome": "supports",
        "tool": {"name": "assay", "version": __version__},
        "claim": f"This request computes what the model {model_digest} does.",
        "procedure": _STRUCTURAL,
        "contract_digest": digests.contract,
    }
    warnings = conversion.warnings
    if difference := structural_difference(conversion.source, conversion, workload):
        tally = _test(conversion, examples, Target.of(settings, "cpu"), contain)
        evidence |= {
            "kind": "tested",
            "outcome": tally.outcome,
            "procedure": f"The structures differ. {difference} The file and an export of this request ran on "
            "ONNX Runtime's CPU provider, and their outputs were compared within Assay's default tolerances.",
            "cases": tally.cases,
            "passed": tally.passed,
        }
        if tally.outcome == "inconclusive":
            warnings += (f"Nothing shows that the workload computes what the model does. {difference}",)
    if kind == "neataptic":
        evidence["procedure"] += " The file here is the NeatapticTS model after Assay's repairs for ONNX."
    request = request | {"knowledge": request.get("knowledge", {}) | {ENTRY: evidence}}
    return replace(conversion, bundle=replace(conversion.bundle, request=request), warnings=warnings)


def _test(
    conversion: Conversion, examples: Sequence[Example], target: Target, contain: Callable[..., Tally]
) -> Tally:
    with ScratchFolder("export") as scratch:
        bundle, exported = scratch / "bundle", scratch / "model.onnx"
        try:
            conversion.write(bundle)
            export_onnx(read_bundle(bundle), exported)
            return contain(_run_both, conversion.model.path, exported, examples, target)
        except AssayError as error:
            raise_if_outside_fault(error)
            return Tally()


def _run_both(source: Path, exported: Path, examples: Sequence[Example], target: Target) -> Tally:
    original, copy, statuses = OnnxFile(source, target), OnnxFile(exported, target), []
    original.load()
    for example in (replace(one, private=True) for one in examples):
        try:
            references = original.run(example)
        except AssayError:
            continue
        tolerances = {name: tolerance_for(value, {}) for name, value in references.items()}
        expected = Example(example.name, example.inputs, references, tolerances, private=True)
        try:
            # The copy of an output that the source lists twice has no counterpart.
            outputs = {name: value for name, value in copy.run(expected).items() if name in references}
            statuses.append(check_references(copy, expected, outputs)[0].status)
        except AssayError:
            statuses.append(Status.FAIL)
    return Tally(len(statuses) - statuses.count(Status.INCONCLUSIVE), statuses.count(Status.PASS))
