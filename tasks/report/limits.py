"""The status that a stored result would have had under other limits."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from assay.errors import AssayError, MissingValueError
from assay.fidelity.checks.baseline import labelled_examples, probes_of_baseline
from assay.fidelity.compare import compare, missing
from assay.fidelity.diffs import Noise, OutputDiff, stored_diffs
from assay.fidelity.evaluation.verdicts import applying, rows_of, verdicts_on
from assay.fidelity.history.targets import verdicts_of
from assay.fidelity.history.twins import is_bundle, twin_of
from assay.fidelity.judge import Policy, with_limits_for_probes
from assay.fidelity.messages import verdict_on, verdicts_on_latency
from assay.fidelity.metrics.orders import paired_in_order
from assay.fidelity.metrics.tolerances import NO_LIMITS
from assay.fidelity.ports import paired_outputs
from assay.fidelity.results import ExampleResult, Measurement, ModelResult, Status, Verdict, worst
from assay.fidelity.variant_messages import NO_BASELINE
from assay.formats.values import Example, Outputs
from assay.protocol.tolerances import Tolerance, parse_tolerance
from assay.settings import ModelSettings
from assay.tasks.report.references import rejudge_example
from assay.tasks.report.stored_run import StoredRun

_NUMBERS = ("rtol", "atol", "max_latency")


@dataclass
class Rejudged:
    result: ModelResult
    rows: list[Measurement]
    untold: list[str] = field(default_factory=list)

    def renew(self, comparison: str, rows: list[Measurement]) -> None:
        renewed = {(comparison, row.example, row.output) for row in rows}
        self.rows = [
            row for row in self.rows if (row.comparison, row.example, row.output) not in renewed
        ] + rows


def limits_of(result: ModelResult) -> ModelSettings:
    noted = result.provenance.settings
    rtol, atol, max_latency = (float(noted[key]) if key in noted else None for key in _NUMBERS)
    return ModelSettings(rtol=rtol, atol=atol, max_latency=max_latency, fidelity=noted.get("fidelity"))


def under_limits(run: StoredRun, result: ModelResult, given: ModelSettings) -> Rejudged:
    """A limit that `given` leaves out stays as the run had it."""
    rejudged, noted = Rejudged(result, list(run.rows.get(result.model, ()))), result.provenance.settings
    stated = {key: f"{value:g}" for key in _NUMBERS if (value := getattr(given, key)) is not None}
    stated |= {} if given.fidelity is None else {"fidelity": given.fidelity}
    if stated.items() <= noted.items() or not result.examples:
        return rejudged
    old = limits_of(result)
    has_errors = any(one.metric == "rmse" for one in result.evaluations)
    (new, new_limits), (old, old_limits) = (one.split_limits(has_errors) for one in (given.over(old), old))
    before = [Verdict(example.status, example.message) for example in result.examples]
    examples = tuple(_example(run, rejudged, example, given) for example in result.examples)
    after = [Verdict(example.status, example.message) for example in examples]
    before += verdicts_on_latency(result.latency_seconds, old.max_latency)
    after += verdicts_on_latency(result.latency_seconds, new.max_latency)
    try:
        had, has = (
            with_limits_for_probes([*_by_baseline(run, result, one.fidelity, old.fidelity)])
            for one in (old, new)
        )
    except MissingValueError as error:
        rejudged.untold.append(f"Its fidelity limit cannot be applied, since {error}.")
        after.append(Verdict(result.status, result.message))
    else:
        before += (verdict_on(diff, Policy()) for diff in had)
        after += (verdict_on(diff, Policy()) for diff in has)
        rejudged.renew("baseline", [row for diff in has for row in diff.rows()])
    after += verdicts_of(result.targets)
    is_baseline = result.model in run.compared_baselines
    was, now = (
        applying(one, result.evaluations, is_baseline=is_baseline) for one in (old_limits, new_limits)
    )
    before += verdicts_on(result.evaluations, was, is_vouched_for=False)
    is_vouched_for = all(one.verdict and one.verdict.status is Status.PASS for one in result.evaluations)
    after += verdicts_on(result.evaluations, now, is_vouched_for=is_vouched_for and not (was and not now))
    rejudged.renew("labels", list(rows_of(result.evaluations, now)))
    if new.fidelity and _is_alone(run, result):
        after.append(Verdict(Status.INCONCLUSIVE, NO_BASELINE))
    if baseline := result.baseline:
        before += filter(None, [baseline.fault, baseline.without_limits])
        after += filter(None, [baseline.fault, None if new.fidelity else baseline.without_limits])
        # The run has no verdict by the default tolerance where a limit applied, nor by another tolerance.
        is_untold = old.fidelity or (baseline.without_limits and new.stated_closeness != old.stated_closeness)
        if is_untold and not (new.fidelity or baseline.layers or baseline.is_earlier_version):
            rejudged.untold.append("Only a new night can hold it to its baseline by that tolerance.")
            after.append(Verdict(result.status, result.message))
    if result.status.rank < worst(before).status.rank:  # No limit was the reason, so none is the cure.
        after.insert(0, Verdict(result.status, result.message))
    verdict = worst(after)
    rejudged.result = msgspec.structs.replace(
        result,
        status=verdict.status,
        message=verdict.message,
        examples=examples,
        provenance=msgspec.structs.replace(result.provenance, settings=noted | stated),
    )
    return rejudged


def _example(
    run: StoredRun, rejudged: Rejudged, example: ExampleResult, given: ModelSettings
) -> ExampleResult:
    if is_bundle(rejudged.result):  # It states its own tolerances.
        return example
    try:
        judged, rows = rejudge_example(run, rejudged.result.model, example, given.stated_closeness)
    except MissingValueError as error:
        rejudged.untold.append(f"{example.name}: its references cannot judge it again, since {error}.")
        return example
    rejudged.renew("reference", [row for row in rows or () if row.comparison])
    return judged


def _by_baseline(
    run: StoredRun, result: ModelResult, limits: str | None, had: str | None
) -> Iterator[OutputDiff]:
    """What the run measured against the baseline, under `limits`. `had` are the run's own."""
    if not limits:
        return
    if result.baseline is None:
        if any(example.outputs for example in result.examples) and _has_baseline(run, result):
            raise MissingValueError("the run has no comparison with its baseline")
        return
    other = run.results.get(result.baseline.model)
    counts = [{len(one.inputs) for one in side.examples if one.outputs} for side in (result, other) if side]
    if not had and all(counts) and counts[0].isdisjoint(counts[-1]):
        raise MissingValueError("it and its baseline ran on other numbers of inputs")
    tolerance, own = parse_tolerance(limits), parse_tolerance(had) if had else NO_LIMITS
    counts_anew = tolerance.closeness != own.closeness and "mismatch_fraction" in limits.lower()
    is_same = other is not None and other.provenance.model == result.baseline.model_digest
    for name, ours in labelled_examples(result).items():
        recorded = stored_diffs(run.rows.get(result.model, ()), "baseline", name)
        if ours.probe and not recorded:  # The baseline was not given that probe.
            continue
        try:
            if not (is_same and (theirs := twin_of(ours, other))):
                raise MissingValueError("the baseline's outputs are not stored")
            again = partial(
                _compared,
                replace(run.example(ours), name=name),
                run.read_all(ours.outputs),
                run.read_all(theirs.outputs),
            )
            if not all(
                math.isclose(one.sqnr_db, recorded.get(one.output, one).sqnr_db) for one in again(own)
            ):
                raise MissingValueError("the run compared the two on other random numbers than are stored")
            diffs = list(again(tolerance))
        except MissingValueError:
            if counts_anew or not recorded:
                raise
            diffs = [replace(diff, tolerance=tolerance, probe=ours.probe) for diff in recorded.values()]
        for diff in diffs:
            # A model that broke its own limit and did not fail was excused for drawing random numbers.
            then = replace(recorded.get(diff.output, diff), tolerance=own)
            is_random = then.is_breach and result.status is Status.INCONCLUSIVE
            yield replace(diff, noise=(Noise("redraw", then),)) if is_random else diff
    for name, probe in probes_of_baseline(other, result).items() if other else ():
        for diff in stored_diffs(run.rows.get(result.model, ()), "baseline", name).values():
            yield replace(diff, tolerance=tolerance, probe=probe.probe)


def _compared(
    example: Example, actual: Outputs, expected: Outputs, tolerance: Tolerance
) -> Iterator[OutputDiff]:
    names = paired_outputs(expected, None, actual, None, example)
    actual = paired_in_order(expected, actual, names, example.order)
    for output, value in expected.items():
        if output in names:
            yield compare("baseline", example, names[output], actual[names[output]], value, tolerance)
        else:
            yield missing("baseline", example, output)


def _is_alone(run: StoredRun, result: ModelResult) -> bool:
    """Whether it ran, and is neither a variant nor the baseline of one."""
    if result.baseline or not labelled_examples(result) or _has_baseline(run, result):
        return False
    return result.model not in run.compared_baselines and result.model not in run.baselines_by_name.values()


def _has_baseline(run: StoredRun, result: ModelResult) -> bool:
    """Whether a nightly would look for one: by the settings, by its name or by its link."""
    if (stated := result.provenance.settings.get("baseline")) is not None:
        return bool(stated)
    if result.model in run.baselines_by_name or not is_bundle(result):
        return result.model in run.baselines_by_name
    try:
        return bool(json.loads(run.store.read_blob(result.workload or "")).get("baseline"))
    except (AssayError, ValueError):  # Nothing shows that it has none.
        return True
