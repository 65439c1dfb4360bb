"""Whether a model's stored outputs have left those of another result, without running either."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from assay.errors import MissingValueError
from assay.fidelity.checks.drift import drift_policy, had_faulty_nonfinite
from assay.fidelity.compare import compare, missing, unchanged
from assay.fidelity.diffs import Noise, OutputDiff, stored_diffs
from assay.fidelity.history.causes import changes_between
from assay.fidelity.history.twins import twin_of
from assay.fidelity.judge import judge
from assay.fidelity.messages import verdict_on
from assay.fidelity.metrics.orders import in_order_of
from assay.fidelity.metrics.tolerances import (
    RTOL_NEEDED,
    RTOL_NEEDED_ALONE,
    default_tolerance,
    sketch_tolerance,
)
from assay.fidelity.results import ExampleResult, Measurement, ModelResult, Status
from assay.formats.values import Example
from assay.protocol.tolerances import Limit, Tolerance
from assay.tasks.report.stored_run import StoredRun


@dataclass
class StoredDrift:
    findings: list[str] = field(default_factory=list)
    rows: list[Measurement] = field(default_factory=list)
    untold: list[str] = field(default_factory=list)


def drift_from(
    old: ModelResult, runs: Sequence[StoredRun], stated: Mapping[str, float], other: str
) -> StoredDrift:
    """How the model's outputs in `runs[0]` differ from those of `old`, which messages call `other`.

    The other runs can vouch for its noise.
    """
    run, drift = runs[0], StoredDrift()
    new = run.results[old.model]
    policy = drift_policy(same_model=old.provenance.model == new.provenance.model)
    for example in old.examples:
        twin = twin_of(example, new)
        if twin is None and example.probe and not new.drift:
            continue  # Each run chooses its probes from its own graph.
        if twin is None:
            _note_unmatched(drift, example, old, new, run)
            continue
        for name in example.outputs:
            try:
                diff, is_excused = _diff(example, twin, name, old, runs, stated)
            except MissingValueError as error:
                if example.probe and not stated and _agree_with_one_output(runs, old.model, example, name):
                    continue
                drift.untold.append(
                    f"{example.name}: the output {name!r} changed, and how far cannot be told, since {error}."
                )
                continue
            diff = replace(diff, example=example.name, probe=example.probe)
            passes = is_excused or judge(diff, policy).status is Status.PASS
            drift.rows += diff.rows(excused=passes)
            drift.findings += [] if passes else [verdict_on(diff, policy, other=other).message]
    return drift


def _agree_with_one_output(runs: Sequence[StoredRun], model: str, probe: ExampleResult, name: str) -> bool:
    """Two sketches cannot be compared, but each run may have had or met the same accepted output."""
    anchors = set()
    for run in runs:
        against, _, _ = _recorded(run, model, probe, name)
        result = run.results[model]
        twin = twin_of(probe, result)
        own = twin.outputs[name].digest if twin and name in twin.outputs else None
        anchors.add(against if against and not result.drift else own)
    return len(runs) > 1 and len(anchors) == 1


def _note_unmatched(
    drift: StoredDrift, example: ExampleResult, old: ModelResult, new: ModelResult, run: StoredRun
) -> None:
    is_stored = not any(value.private for value in example.inputs.values())
    if new.drift and is_stored and twin_of(example, run.accepted(new.model)):
        drift.findings.append(new.drift)  # The run did try these inputs, and the model refused them.
    elif changes_between(old.provenance, new.provenance).keys() - {"samples", "settings"}:
        drift.untold.append(
            f"{example.name}: this run has no outputs for the same inputs, so drift cannot be told."
        )


def _diff(
    example: ExampleResult,
    twin: ExampleResult,
    name: str,
    old: ModelResult,
    runs: Sequence[StoredRun],
    stated: Mapping[str, float],
) -> tuple[OutputDiff, bool]:
    """With whether the run itself has excused this very difference as noise."""
    run, before, unrun = runs[0], example.outputs[name], Example(example.name, {})
    if name not in twin.outputs:
        return missing("history", unrun, name), False
    if twin.outputs[name].digest == before.digest:
        return unchanged(example.name, name), False
    # The run's own measurement answers the question only if it was against these very bits.
    new, (against, own, is_excused) = run.results[old.model], _recorded(run, old.model, twin, name)
    if own and against == before.digest and is_excused:
        return own, True
    try:
        unrun, actual, expected = run.example(twin), run.read(twin.outputs[name]), run.read(before)
        if unrun.order:
            actual = in_order_of(run.read_all(example.outputs), run.read_all(twin.outputs), unrun.order)[name]
    except MissingValueError:
        if own is None or against != before.digest or "mismatch_fraction" in own.metrics:
            raise
        return _by_sketch(own, stated, new.provenance.settings.get("atol")), False
    tolerance, may_mend = default_tolerance(expected, stated), had_faulty_nonfinite(example, name)
    diff = compare("history", unrun, name, actual, expected, tolerance, may_mend=may_mend)
    if diff.is_breach and old.provenance.model == new.provenance.model and not run.rows:
        raise MissingValueError("the run's record of its noise is lost")
    # A difference that some run has excused shows how much noise the model has.
    recorded = (_recorded(each, old.model, twin, name) for each in runs)
    noise = (Noise("new session", one) for _, one, is_excused in recorded if one and is_excused)
    return replace(diff, noise=tuple(noise)), False


def _by_sketch(diff: OutputDiff, stated: Mapping[str, float], own_atol: str | None) -> OutputDiff:
    """Only an output opens a sketch, but the run noted what it measured with its own atol and with none."""
    if RTOL_NEEDED not in diff.metrics:
        tolerance = sketch_tolerance(stated["rtol"], format_1=True) if "rtol" in stated else diff.tolerance
        return replace(diff, tolerance=tolerance)
    rtol, atol = stated.get("rtol", diff.tolerance.limits[0].bound), stated.get("atol")
    diff, alone = replace(diff, tolerance=sketch_tolerance(rtol)), diff.metrics[RTOL_NEEDED_ALONE]
    if alone <= rtol or atol == 0:
        return replace(diff, metrics={**diff.metrics, RTOL_NEEDED: alone})
    # More atol cannot fail what passed, and less cannot pass what failed.
    had = None if own_atol is None else float(own_atol)
    is_settled = atol is None or (had is not None and (atol == had or (atol > had) != diff.is_breach))
    if diff.sqnr_db > -math.inf and not is_settled:
        raise MissingValueError("its values are private, and the run measured them under another atol")
    return diff


def _recorded(
    run: StoredRun, model: str, example: ExampleResult, name: str
) -> tuple[str, OutputDiff | None, bool]:
    """The accepted digest that a run held an output to, what it measured, and whether it excused that."""
    if (accepted := twin_of(example, run.accepted(model))) and name in accepted.outputs:
        rows = [row for row in run.rows.get(model, ()) if (row.comparison, row.output) == ("history", name)]
        for judged in (row for row in rows if row.example == accepted.name and row.passed is not None):
            limit = Limit(judged.metric, judged.metric != "sqnr_db", judged.limit or 0.0)
            diff = replace(stored_diffs(rows, "history", accepted.name)[name], tolerance=Tolerance((limit,)))
            return accepted.outputs[name].digest, diff, bool(judged.passed) and diff.is_breach
    return "", None, False
