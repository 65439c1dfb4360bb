"""Locate a regression with whatever other side is at hand. This happens in the sandbox."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from assay.errors import AssayError
from assay.fidelity.checks.drift import gap_from_accepted
from assay.fidelity.judge import judge_example
from assay.fidelity.locate.search import locate
from assay.fidelity.locate.tables import DigestTable, changes_since
from assay.fidelity.results import Against, ExampleResult, Located
from assay.fidelity.verdicts import Status
from assay.formats.onnx_export import export_onnx
from assay.formats.onnx_file import open_model
from assay.formats.tensor_files import encode_value
from assay.formats.values import Example
from assay.protocol.bundle import Bundle
from assay.protocol.hashing import digest_bytes
from assay.runtime.inputs.generators import generate
from assay.runtime.models.onnx import OnnxSubject, Subject
from assay.runtime.sandbox.child import checkpoint
from assay.settings import Settings
from assay.tasks.contenders import Contender, OnnxContender, contender_of, lent, moved
from assay.tasks.records import Case, Found
from assay.tasks.worker.blobs import Blobs

_LEADS: dict[Against, str] = {
    "accepted": "Against the accepted model",
    "baseline": "Against its baseline",
    "unoptimized": "Against itself on the CPU with the optimizer off",
}


@dataclass(frozen=True, kw_only=True)
class Leads:
    example: str | None
    """The one that went wrong."""
    accepted: ExampleResult | None
    """That example as it was accepted, if drift is what went wrong."""
    blobs: Blobs
    is_new_model: bool
    may_run: bool
    table: DigestTable | None
    old_model: Bundle | None
    baseline: Subject | None
    scratch: Path


def search(subject: Subject, leads: Leads) -> Located | None:
    changes = None
    if leads.table and isinstance(subject, OnnxSubject):
        changes = changes_since(leads.table, open_model(subject.path))
        checkpoint(changes)  # It stands, should a run never return.
    found = None
    with suppress(AssayError):
        if leads.may_run and (example := _example(subject, leads)):
            found = _by_running(contender_of(subject), example, leads)
    if found and changes and found.against == "baseline":
        # The baseline shows where the variant is worst, and only the digests show what is new.
        return msgspec.structs.replace(
            found,
            message=f"{found.message} {changes.message}",
            changed_weights=changes.changed_weights,
            changed_nodes=changes.changed_nodes,
        )
    return found or changes


def _example(subject: Subject, leads: Leads) -> Example | None:
    if leads.accepted and leads.blobs.has(leads.accepted.inputs.values()):
        return Example(leads.accepted.name, leads.blobs.read_all(leads.accepted.inputs))
    named = (example for example in subject.examples() if example.name == leads.example)
    return next(named, None) or next(iter(subject.examples()), None)


def _by_running(candidate: Contender, example: Example, leads: Leads) -> Located | None:
    others: dict[Against, Callable[[], Contender | None]] = {
        "accepted": lambda: _rebuilt(candidate, leads),
        "unoptimized": lambda: None if leads.is_new_model else _mended(candidate, example, leads),
        "baseline": lambda: contender_of(leads.baseline) if leads.baseline else None,
    }
    for against, make in others.items():
        with suppress(AssayError):
            if other := make():
                scratch = leads.scratch / against
                theirs = other.side(lent(example, candidate, other), scratch / "theirs")
                ours = candidate.side(example, scratch / "ours")
                if found := locate(theirs, ours, scratch, outputs_differ=True, against=against):
                    message = f"{_LEADS[against]}, {found.message[0].lower()}{found.message[1:]}"
                    return msgspec.structs.replace(found, message=message)
    return None


def _rebuilt(candidate: Contender, leads: Leads) -> Contender | None:
    if leads.old_model is None:
        return None
    leads.scratch.mkdir(parents=True, exist_ok=True)
    path = leads.scratch / "accepted.onnx"
    export_onnx(leads.old_model, path, generate=generate)
    case = Case(Found(id=path.name, kind="onnx", key=path.name))
    return OnnxContender(OnnxSubject(path, case, None, Settings(), candidate.subject.target))


def _mended(candidate: Contender, example: Example, leads: Leads) -> Contender | None:
    """The model with no optimizer and no GPU, if that mends it. Otherwise neither is to blame."""
    plain = moved(candidate, replace(candidate.subject.target, device="cpu", optimizer="off"))
    outputs = plain.subject.run(example)
    if old := leads.accepted:
        if not leads.blobs.has(
            value for value in old.outputs.values() if not value.sketch
        ) or not _has_inputs_of(example, old):
            return None
        gaps = (gap_from_accepted(example, old, name, outputs, leads.blobs, {}) for name in old.outputs)
        is_mended = not any(gap.breach for gap in gaps)
    else:
        verdict = judge_example(example, outputs, banned=plain.subject.banned(example)).verdict
        is_mended = bool(leads.example) and verdict.status is Status.PASS
    return moved(plain, plain.subject.target) if is_mended else None


def _has_inputs_of(example: Example, accepted: ExampleResult) -> bool:
    """No others open its sketches."""
    digests = {name: digest_bytes(encode_value(value).data) for name, value in example.inputs.items()}
    return digests == {name: value.digest for name, value in accepted.inputs.items()}
