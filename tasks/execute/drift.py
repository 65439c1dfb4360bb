"""Hold a model's outputs to its accepted ones. Equal digests settle most nights with no more work."""

from dataclasses import replace

from assay.errors import AssayError, StorageError, UsageError
from assay.fidelity.blobs import Blobs
from assay.fidelity.checks.drift import AcceptedExample, Drift, check_drift, drift_policy
from assay.fidelity.compare import unchanged
from assay.fidelity.evaluation.verdicts import covers
from assay.fidelity.flaws import unnoticed_weights
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.causes import changes_between
from assay.fidelity.history.twins import has_private_inputs, twin_of, twins_tonight
from assay.fidelity.judge import Policy, judge
from assay.fidelity.locate.tables import DigestTable, rewritten_weights
from assay.fidelity.messages import first_of, noise_warning, verdict_on
from assay.fidelity.results import ExampleResult, Status, Verdict
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.sandbox.parent import SandboxError
from assay.tasks.records import Outcome
from assay.tasks.worker.blobs import accepted_table, deliver, empty_outbox, fetch
from assay.tasks.worker.local_model import LocalModel
from assay.text import storable

# One run on the accepted inputs, and those that measure noise.
_RUNS = 5
_DID_NOT_RUN = (Status.INVALID, Status.ERROR, Status.UNSUPPORTED)


def compare_with_history(local: LocalModel, outcome: Outcome) -> Outcome:
    # One example that is always unsupported must not hide the drift of the others.
    has_run = outcome.result.status not in _DID_NOT_RUN or outcome.has_outputs
    if (accepted := local.model.accepted) is None or not has_run:
        return outcome
    twins = list(twins_tonight(accepted.result, outcome.result))
    is_whole = len(twins) == len(accepted.result.examples) > 0 and accepted.result.status is Status.PASS
    outcome = _compare_outputs(
        local, outcome, accepted, [one for one in twins if _is_due(local, outcome, accepted, *one)]
    )
    if is_whole and not (
        outcome.result.drift or outcome.result.status.is_bad or _is_same_model(outcome, accepted)
    ):
        return _compare_weights(local, outcome, accepted)
    return outcome


def _is_due(
    local: LocalModel, outcome: Outcome, accepted: Accepted, old: ExampleResult, twin: ExampleResult | None
) -> bool:
    """An accepted probe rests while probes are off, or while the same file meets a limit on its probes."""
    if twin or not old.probe:
        return True
    result = outcome.result
    has_met_a_limit = result.properties is None or "limit" in result.probes_left_out.values()
    return local.job.settings.has_probes(result.model) and not (
        has_met_a_limit and _is_same_model(outcome, accepted)
    )


def _compare_weights(local: LocalModel, outcome: Outcome, accepted: Accepted) -> Outcome:
    """Where the user has loosened the tolerance, weights may differ as long as some example shows it."""
    pairs = ((old, twin_of(old, outcome.result)) for old in accepted.result.examples)
    is_equal = all(_digests(old).items() <= _digests(twin).items() for old, twin in pairs if twin)
    if local.model.kind == "bundle" or (local.own_settings.stated_closeness and not is_equal):
        return outcome
    if (table := accepted_table(local)) is None:
        return outcome
    try:
        names = local.own_work(_rewritten, table, local.open(), is_equal)
    except SandboxError as fault:
        return outcome.transient(f"Comparing its weights with the accepted ones {fault}.")
    return outcome.noting(drift=storable(unnoticed_weights(names))) if names else outcome


def _rewritten(table: DigestTable, model: OnnxFile, is_equal: bool) -> list[str]:
    return rewritten_weights(table, model.structure, by_any_bit=is_equal)


def _compare_outputs(
    local: LocalModel,
    outcome: Outcome,
    accepted: Accepted,
    twins: list[tuple[ExampleResult, ExampleResult | None]],
) -> Outcome:
    moved = []
    for old, twin in twins:
        if twin and _digests(old).items() <= _digests(twin).items():
            rows = (row for name in old.outputs for row in unchanged(old.name, name).rows())
            outcome = outcome.measured(rows)
        else:
            moved.append((old, twin.name if twin else None))
    if not moved:
        return outcome
    local.log("drift")
    replayed = [old.inputs for old, twin in moved if not twin]
    blobs = fetch(local, [*(old.outputs for old, _ in moved), *replayed])
    lost = [old for old, twin in moved if not (twin or _can_replay(outcome, old, blobs))]
    stated = local.own_settings.stated_closeness
    examples = [AcceptedExample(old, blobs, stated, twin) for old, twin in moved if old not in lost]
    outcome = _with_lost(outcome, accepted, lost) if lost else outcome
    has_probes = any(old.probe and old not in lost for old, _ in twins)
    return _measured(local, outcome, examples, accepted, has_probes) if examples else outcome


def _measured(
    local: LocalModel, outcome: Outcome, examples: list[AcceptedExample], accepted: Accepted, has_probes: bool
) -> Outcome:
    policy, outbox = drift_policy(same_model=_is_same_model(outcome, accepted)), empty_outbox(local)
    try:
        drift = local.run(check_drift, local.open(), examples, policy, outbox, has_probes, runs=_RUNS)
    except SandboxError as fault:
        outcome, cause = outcome.transient(), {examples[0].result.name: f"it {fault}."}
        drift = fault.checkpoint or Drift(outbox, rejections=cause)
    except (StorageError, UsageError):
        raise
    except AssayError as error:
        return outcome.ended_by(error)
    deliver(local, drift.outbox)
    if any(diff.mismatch == "lost" for diff in drift.diffs):  # A lost blob may be restored.
        outcome = outcome.transient()
    proven = {one.result.name for one in examples if one.result.made_up and one.result.status is Status.PASS}
    is_retrained = not (_is_same_model(outcome, accepted) or outcome.result.drift) and _has_only_moved(
        drift, accepted
    )
    outcome = replace(outcome, may_be_retrained=is_retrained)
    return _on_proven_inputs(_noted(outcome, drift, policy), drift, proven)


def _digests(example: ExampleResult) -> dict[str, str]:
    return {name: value.digest for name, value in example.outputs.items()}


def _can_replay(outcome: Outcome, accepted: ExampleResult, blobs: Blobs) -> bool:
    """A bundle's example also has weights, so it must still be there."""
    is_there = any(one.name == accepted.name for one in outcome.result.examples)
    return (is_there or outcome.model.kind != "bundle") and blobs.has(accepted.inputs)


def _is_same_model(outcome: Outcome, accepted: Accepted) -> bool:
    return outcome.result.provenance.model in (accepted.result.provenance.model, accepted.last_good.model)


def _with_lost(outcome: Outcome, accepted: Accepted, lost: list[ExampleResult]) -> Outcome:
    """New inputs alone are no news. When what runs them has changed too, nothing vouches for the outputs."""
    # A private probe goes with the sample that it came from. Otherwise only a change of the model removes it.
    has_other_samples = accepted.last_good.samples != outcome.result.provenance.samples
    if has_other_samples or _is_same_model(outcome, accepted):
        lost = [one for one in lost if not (one.probe and has_private_inputs(one))]
    if not lost:
        return outcome
    some_were_judged = any(one not in lost and not one.probe for one in accepted.result.examples)
    if some_were_judged and all(one.made_up and not one.probe and has_private_inputs(one) for one in lost):
        return outcome  # They only stood in for samples that were away.
    if blobless := [one.name for one in lost if not has_private_inputs(one)]:
        outcome = outcome.transient()  # A lost blob may be restored.
    is_vouched_for = some_were_judged or any(
        one.references and one.status is Status.PASS for one in outcome.result.examples
    )
    changes = changes_between(accepted.last_good, outcome.result.provenance)
    if _is_same_model(outcome, accepted) and (is_vouched_for or "runtime" not in changes):
        if blobless and outcome.model.kind != "bundle":
            advice = "Restore them, or accept the model without them."
            outcome = outcome.warned(f"The store has lost its accepted inputs of {blobless[0]}. {advice}")
        return outcome
    return outcome.noting(
        drift=f"{lost[0].name}: the accepted inputs are no longer at hand, so nothing shows that the "
        "outputs are unchanged. Restore those inputs, or accept the change."
    )


def _noted(outcome: Outcome, drift: Drift, policy: Policy) -> Outcome:
    findings = [f"{name}: the accepted inputs no longer run: {why}" for name, why in drift.rejections.items()]
    for diff in drift.diffs:
        ruling = judge(diff, policy)
        outcome = outcome.measured(diff.rows(excused=ruling.status is Status.PASS))
        if ruling.status is not Status.PASS:
            findings.append(verdict_on(diff, policy).message)
        elif ruling.is_noise_loud and ruling.finding != "random":
            outcome = outcome.warned(noise_warning(diff))
    findings += filter(None, [outcome.result.drift])
    return outcome.noting(drift=storable(first_of(findings)), replays=tuple(drift.replays))


def _has_only_moved(drift: Drift, accepted: Accepted) -> bool:
    """As training moves them: the outputs that labels judge differ on its own examples, and still fit."""
    judged = {name for one in accepted.result.evaluations if one.metric for name in one.outputs}
    kinds = {one.mismatch for one in drift.diffs} - {None, "beyond sketch"}
    if drift.rejections or kinds or any(one.new_nonfinite for one in drift.diffs):
        return False
    moved = [one for one in drift.diffs if one.is_breach]
    return covers(judged, [one.output for one in moved]) and any(not one.probe for one in moved)


def _on_proven_inputs(outcome: Outcome, drift: Drift, proven: set[str]) -> Outcome:
    """Made-up inputs are to blame for nothing once the model has passed on them."""
    if outcome.result.status not in (Status.SKIPPED, Status.INCONCLUSIVE):
        return outcome
    lead = "On the made-up inputs that it passed on before"
    for name in proven & drift.rejections.keys():
        return outcome.judged(Verdict(Status.ERROR, f"{lead}, {drift.rejections[name]}"))
    for diff in drift.diffs:
        if diff.example in proven and diff.new_nonfinite:
            message = f"{lead}, the output {diff.output!r} has NaN or infinity. Find what changed."
            return outcome.judged(Verdict(Status.FAIL, message))
    return outcome
