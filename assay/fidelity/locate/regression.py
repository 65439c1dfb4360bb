"""Locate a regression with whatever other side is at hand. This happens in the sandbox."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from assay.errors import AssayError
from assay.fidelity.blobs import Blobs, replayed
from assay.fidelity.checks.drift import AcceptedExample
from assay.fidelity.checks.reference import check_references
from assay.fidelity.locate.search import locate
from assay.fidelity.locate.stepwise import Side
from assay.fidelity.locate.tables import DigestTable, changes_since
from assay.fidelity.ports import example_for
from assay.fidelity.results import Against, ExampleResult, Located, Status
from assay.formats.onnx_export import export_onnx
from assay.formats.onnx_file import open_model
from assay.formats.tensor_files import encode_value
from assay.formats.values import Example
from assay.protocol.bundle import Bundle
from assay.protocol.hashing import digest_bytes
from assay.runtime.inputs.generators import generate
from assay.runtime.models.base import Model
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.sandbox.child import checkpoint
from assay.runtime.target import Target

_OTHER_SIDES: dict[Against, str] = {
    "accepted": "Against the accepted model",
    "baseline": "Against its baseline",
    "unoptimized": "Against itself on the CPU with the optimizer off",
    "cpu": "On that target, against itself on the CPU",
}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What is at hand to hold a regressed model against."""

    example: str | None
    """The one that went wrong."""
    accepted: ExampleResult | None
    """That example as it was accepted, if drift is what went wrong."""
    blobs: Blobs
    is_new_model: bool
    may_run: bool
    table: DigestTable | None
    old_model: Bundle | None
    baseline: Model | None
    scratch: Path
    target: Target | None = None
    """The named target, if that is all that got worse."""


def locate_regression(model: Model, evidence: Evidence) -> Located | None:
    changes = None
    if evidence.table and isinstance(model, OnnxFile):
        changes = changes_since(evidence.table, open_model(model.path))
        checkpoint(changes)  # It stands, should a run never return.
    found = None
    with suppress(AssayError):
        if evidence.may_run and (example := _example(model, evidence)):
            found = _by_running(model, example, evidence)
    if found and changes and found.against == "baseline":
        # The baseline shows where the variant is worst, and only the digests show what is new.
        return msgspec.structs.replace(
            found,
            message=f"{found.message} {changes.message}",
            changed_weights=changes.changed_weights,
            changed_nodes=changes.changed_nodes,
        )
    return found or changes


def side_for(model: Model, example: Example, scratch: Path) -> Side:
    model.release()
    path, by_graph = model.as_onnx(example, scratch)
    return Side.of(open_model(path), by_graph.inputs, model.target)


def _example(model: Model, evidence: Evidence) -> Example | None:
    if evidence.accepted and (inputs := evidence.blobs.read_all(evidence.accepted.inputs)) is not None:
        return replayed(evidence.accepted, inputs)
    named = (example for example in model.examples() if example.name == evidence.example)
    return next(named, None) or next(iter(model.examples()), None)


def _by_running(model: Model, example: Example, evidence: Evidence) -> Located | None:
    others: dict[Against, Callable[[], Model | None]] = {
        "accepted": lambda: _rebuilt(model, evidence),
        "unoptimized": lambda: None if evidence.is_new_model else _mended(model, example, evidence),
        "baseline": lambda: evidence.baseline,
    }
    if target := evidence.target:
        cpu, model = model.on(Target(threads=target.threads, libraries=target.libraries)), model.on(target)
        others = {"cpu": lambda: cpu}
    for against, make in others.items():
        with suppress(AssayError):
            if (other := make()) and (lent := example_for(other, example, model)[0]):
                scratch = evidence.scratch / against
                theirs = side_for(other, lent, scratch / "theirs")
                ours = side_for(model, example, scratch / "ours")
                if found := locate(theirs, ours, scratch, outputs_differ=True, against=against):
                    message = f"{_OTHER_SIDES[against]}, {found.message[0].lower()}{found.message[1:]}"
                    return msgspec.structs.replace(found, message=message)
    return None


def _rebuilt(model: Model, evidence: Evidence) -> Model | None:
    if evidence.old_model is None:
        return None
    evidence.scratch.mkdir(parents=True, exist_ok=True)
    export_onnx(evidence.old_model, path := evidence.scratch / "accepted.onnx", generate=generate)
    return OnnxFile(path, model.target)


def _mended(model: Model, example: Example, evidence: Evidence) -> Model | None:
    """The model with no optimizer and no GPU, if that mends it. Otherwise neither is to blame."""
    plain = model.on(replace(model.target, device="cpu", optimizer="off"))
    outputs = plain.run(example)
    if old := evidence.accepted:
        accepted = AcceptedExample(old, evidence.blobs, {})
        diffs = (accepted.diff_of(example, name, outputs) for name in old.outputs)
        is_mended = _has_inputs_of(example, old) and not any(diff.is_breach for diff in diffs)
    else:
        verdict, _ = check_references(plain, example, outputs)
        is_mended = bool(evidence.example) and verdict.status is Status.PASS
    return plain if is_mended else None


def _has_inputs_of(example: Example, accepted: ExampleResult) -> bool:
    """No others open its sketches."""
    digests = {name: digest_bytes(encode_value(value).data) for name, value in example.inputs.items()}
    return digests == {name: value.digest for name, value in accepted.inputs.items()}
