"""Compare a model's outputs with its accepted ones. Equal digests settle most nights with no more work."""

from collections.abc import Iterator
from dataclasses import replace

from assay.errors import (
    InvalidModelError,
    MissingValueError,
    OutsideFaultError,
    RunError,
    UnsupportedModelError,
)
from assay.fidelity.checks.drift import Excuse, Look, Plan, Terms, look_again
from assay.fidelity.history.causes import changes_between
from assay.fidelity.history.twins import has_private_inputs
from assay.fidelity.outbox import empty_outbox
from assay.fidelity.results import ExampleResult, inputs_key
from assay.fidelity.verdicts import Measurement, Status, Verdict
from assay.runtime.sandbox.parent import SandboxError
from assay.tasks.execute import run_contained, subject_of
from assay.tasks.records import Case, Job
from assay.tasks.worker.blobs import Blobs, fetched

# One run on the accepted inputs, and three that measure noise.
_RUNS = 4
_DID_NOT_RUN = (Status.INVALID, Status.ERROR, Status.UNSUPPORTED)


def settle_by_digest(case: Case) -> Case:
    """Note the outputs that are, bit for bit, the accepted ones."""
    rows = [
        Measurement(accepted.name, name, "history", "mismatch_fraction", 0.0, 0.0, True)
        for accepted, twin in _twins(case)
        if twin and _is_unmoved(accepted, twin)
        for name in accepted.outputs
    ]
    return replace(case, measurements=(*case.measurements, *rows)) if rows else case


def needs_second_look(case: Case) -> bool:
    ran = case.verdict is not None and case.verdict.status not in _DID_NOT_RUN
    # One example that is always unsupported must not hide the drift of the others.
    ran = ran or any(example.outputs for example in case.examples)
    return ran and any(not (twin and _is_unmoved(accepted, twin)) for accepted, twin in _twins(case))


def measure_drift(job: Job, case: Case) -> Case:
    plans = [
        Plan(accepted, twin.name if twin else None)
        for accepted, twin in _twins(case)
        if not (twin and _is_unmoved(accepted, twin))
    ]
    wanted = [value for plan in plans for value in plan.accepted.outputs.values()]
    wanted += [value for plan in plans if not plan.twin for value in plan.accepted.inputs.values()]
    with fetched(job.store, job.run_id, wanted) as blobs, empty_outbox(job, case) as outbox:
        lost = [plan for plan in plans if not (plan.twin or _can_replay(case, plan.accepted, blobs))]
        plans, case = [plan for plan in plans if plan not in lost], _with_lost(case, lost)
        if not plans:
            return case
        try:
            with subject_of(job, case) as subject:
                arguments = subject, plans, blobs, _terms(job, case), outbox
                look = run_contained(job, case, look_again, *arguments, runs=_RUNS)
        except SandboxError as fault:
            case, cause = case.shaken(), {plans[0].accepted.name: f"it {fault}."}
            look = fault.checkpoint if isinstance(fault.checkpoint, Look) else Look(outbox, rejections=cause)
        except (
            InvalidModelError,
            MissingValueError,
            OutsideFaultError,
            RunError,
            UnsupportedModelError,
        ) as error:
            return case.ended_by(error)
        look.outbox.deliver(job)
        if not all(gap.metrics for gap in look.gaps.values()):  # A lost blob may be restored.
            case = case.shaken()
    return _condemned(_noted(case, look), plans, look)


def _twins(case: Case) -> Iterator[tuple[ExampleResult, ExampleResult | None]]:
    """Each accepted example, and tonight's with the same inputs."""
    if case.accepted:
        # Two examples of a bundle can have the same inputs and other weights.
        by_name = {(inputs_key(example.inputs), example.name): example for example in case.examples}
        # So there, only an example under a new name can be an accepted one that was renamed.
        taken = {one.name for one in case.accepted.result.examples} if case.found.kind == "bundle" else ()
        by_inputs = {key: one for (key, name), one in by_name.items() if name not in taken}
        for accepted in case.accepted.result.examples:
            key = inputs_key(accepted.inputs)
            is_there = accepted.name in taken and any(one.name == accepted.name for one in case.examples)
            twin = by_name.get((key, accepted.name)) or (None if is_there else by_inputs.get(key))
            if not (twin and _is_mended(accepted, twin)):
                yield accepted, twin


def _is_mended(accepted: ExampleResult, twin: ExampleResult) -> bool:
    """Outputs that were accepted as wrong are nothing to hold those to that meet the same references."""
    same_references = {name: one.digest for name, one in accepted.references.items()} == {
        name: one.digest for name, one in twin.references.items()
    }
    is_better = accepted.status is Status.FAIL and twin.status is Status.PASS
    return is_better and bool(twin.references) and same_references


def _can_replay(case: Case, accepted: ExampleResult, blobs: Blobs) -> bool:
    """A bundle's example also has weights, so it must still be there."""
    has_weights = case.found.kind != "bundle" or any(one.name == accepted.name for one in case.examples)
    return has_weights and blobs.has(accepted.inputs.values())


def _is_unmoved(accepted: ExampleResult, twin: ExampleResult) -> bool:
    return all(
        name in twin.outputs and twin.outputs[name].digest == old.digest
        for name, old in accepted.outputs.items()
    )


def _is_same_model(case: Case) -> bool:
    known = (case.accepted.result.provenance, case.accepted.last_good) if case.accepted else ()
    return any(case.provenance.model == provenance.model for provenance in known)


def _terms(job: Job, case: Case) -> Terms:
    stated = job.settings.for_model(case.found.id).stated_closeness
    return Terms(job.target, stated, _is_same_model(case), private=not job.settings.publish_samples)


def _with_lost(case: Case, lost: list[Plan]) -> Case:
    """New inputs alone are no news. When what runs them has changed too, nothing vouches for the outputs."""
    if not lost or (accepted := case.accepted) is None:
        return case
    some_were_judged = len(lost) < len(accepted.result.examples)
    if some_were_judged and all(plan.accepted.made_up and has_private_inputs(plan.accepted) for plan in lost):
        return case  # They only stood in for samples that were away.
    if blobless := [plan.accepted.name for plan in lost if not has_private_inputs(plan.accepted)]:
        case = case.shaken()  # A lost blob may be restored.
    is_vouched_for = some_were_judged or any(
        one.references and one.status is Status.PASS for one in case.examples
    )
    changes = changes_between(accepted.last_good, case.provenance)
    if _is_same_model(case) and (is_vouched_for or "runtime" not in changes):
        if blobless and case.found.kind != "bundle":
            advice = "Restore them, or accept the model without them."
            case = case.warned(f"The store has lost its accepted inputs of {blobless[0]}. {advice}")
        return case
    drift = (
        f"{lost[0].accepted.name}: the accepted inputs are no longer at hand, so nothing shows that the "
        "outputs are unchanged. Restore those inputs, or accept the change."
    )
    return replace(case, drift=drift)


def _noted(case: Case, look: Look) -> Case:
    findings = [f"{name}: the accepted inputs no longer run: {why}" for name, why in look.rejections.items()]
    rows: list[Measurement] = []
    for (example, output), gap in look.gaps.items():
        excuse = look.excuses.get((example, output))
        rows += (replace(gap, breach="") if excuse else gap).measurements(example, output)
        if excuse is Excuse.LOUD_NOISE:
            case = case.warned(
                f"{example}: the output {output!r} {gap.breach}. It differs as much from itself, so "
                "that is not called drift. Samples that make it steady would let its history judge it."
            )
        elif gap.breach and not excuse:
            findings.append(f"{example}: the output {output!r} {gap.breach}.")
    findings += filter(None, [case.drift])
    more = f" ({len(findings) - 1} more like it.)" if len(findings) > 1 else ""
    return replace(
        case,
        drift=findings[0] + more if findings else "",
        replays=tuple(look.replays),
        measurements=(*case.measurements, *rows),
    )


def _condemned(case: Case, plans: list[Plan], look: Look) -> Case:
    """Made-up inputs are to blame for nothing once the model has passed on them."""
    proven = {
        plan.accepted.name for plan in plans if plan.accepted.made_up and plan.accepted.status is Status.PASS
    }
    if case.verdict is None or case.verdict.status not in (Status.SKIPPED, Status.INCONCLUSIVE):
        return case
    lead = "On the made-up inputs that it passed on before"
    for name in proven & look.rejections.keys():
        return replace(case, verdict=Verdict(Status.ERROR, f"{lead}, {look.rejections[name]}"))
    for (name, output), gap in look.gaps.items():
        if name in proven and gap.has_new_nonfinite:
            message = f"{lead}, the output {output!r} has NaN or infinity. Find what changed."
            return replace(case, verdict=Verdict(Status.FAIL, message))
    return case
