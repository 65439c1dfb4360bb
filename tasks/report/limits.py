"""The status that a stored result would have had under other limits."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import msgspec

from assay.errors import MissingValueError
from assay.fidelity.history.agreements import compare_outputs
from assay.fidelity.history.targets import verdicts_of
from assay.fidelity.history.twins import is_bundle, twin_of
from assay.fidelity.judge import Judgement, broken_limits, judged_measurement
from assay.fidelity.results import ExampleResult, ModelResult, inputs_key
from assay.fidelity.verdicts import Measurement, Status, Verdict, worst
from assay.protocol.tolerances import parse_tolerance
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
    new = given.over(old)
    before = [Verdict(example.status, example.message) for example in result.examples]
    examples = tuple(_example(run, rejudged, example, given) for example in result.examples)
    after = [Verdict(example.status, example.message) for example in examples]
    before += _by_latency(result, old)
    after += _by_latency(result, new)
    try:
        fidelity = [list(_by_baseline(run, result, limits.fidelity, old.fidelity)) for limits in (old, new)]
    except MissingValueError as error:
        rejudged.untold.append(f"Its fidelity limit cannot be applied, since {error}.")
        after.append(Verdict(result.status, result.message))
    else:
        before += [judgement.verdict for judgement in fidelity[0]]
        after += [judgement.verdict for judgement in fidelity[1]]
        rejudged.renew("baseline", [row for judgement in fidelity[1] for row in judgement.measurements])
    after += verdicts_of(result.targets)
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


def _by_latency(result: ModelResult, limits: ModelSettings) -> Iterator[Verdict]:
    if result.latency_seconds and limits.max_latency and result.latency_seconds > limits.max_latency:
        took = f"A call took {result.latency_seconds:.3g} s, and its max_latency is {limits.max_latency:g} s."
        yield Verdict(Status.FAIL, f"{took} Find what slowed it, or raise the limit.")


def _by_baseline(
    run: StoredRun, result: ModelResult, limits: str | None, had: str | None
) -> Iterator[Judgement]:
    if not limits:
        return
    if result.baseline is None:
        if _may_have_a_baseline(run, result):
            raise MissingValueError("the run has no comparison with its baseline")
        return
    baseline = run.results.get(result.baseline.model)
    examples = {inputs_key(example.inputs): example for example in (*result.replays, *result.examples)}
    for name, inputs in dict.fromkeys((one.example, one.inputs) for one in result.baseline.agreements):
        ours = examples.get(inputs)
        theirs = twin_of(ours, baseline) if ours else None
        try:
            if not (
                ours and theirs and baseline and baseline.provenance.model == result.baseline.model_digest
            ):
                raise MissingValueError("the baseline's outputs are not stored")
            outputs, references = run.read_all(ours.outputs), run.read_all(theirs.outputs)
            yield compare_outputs(name, inputs, outputs, references, limits).judgement
        except MissingValueError as error:
            yield from _by_metrics(run.rows.get(result.model, []), name, limits, had, error)


def _may_have_a_baseline(run: StoredRun, result: ModelResult) -> bool:
    """The run says so in words, unless a failure took the place of those."""
    if any("compared with its baseline" in line for line in (result.message, *result.warnings)):
        return True
    folder, _, name = f"/{result.model}".rpartition("/")
    named = result.provenance.settings.get("baseline")
    by_name = (
        named is None and name.lower().startswith("model_") and f"{folder}/model.onnx"[1:] in run.results
    )
    by_setting = bool(named) and named not in (name, result.model)
    return result.status.is_bad and (by_name or by_setting)


def _by_metrics(
    rows: list[Measurement], example: str, limits: str, had: str | None, lack: MissingValueError
) -> Iterator[Judgement]:
    tolerance, outputs = parse_tolerance(limits), dict[str, dict[str, float]]()
    for row in rows:
        if (row.comparison, row.example) == ("baseline", example):
            outputs.setdefault(row.output, {})[row.metric] = row.value
    counted_by = parse_tolerance(had).closeness if had else None
    counts_anew = tolerance.closeness != counted_by and "mismatch_fraction" in limits.lower()
    if counts_anew or not outputs:
        raise lack
    for output, metrics in outputs.items():
        judged = tuple(
            judged_measurement(example, output, "baseline", tolerance, *one) for one in metrics.items()
        )
        judgement = Judgement(Verdict(Status.PASS), judged)
        for limit in broken_limits(tolerance, metrics)[:1]:
            value = f"{metrics[limit.metric]:.6g}" if limit.metric in metrics else "that cannot be measured"
            message = (
                f"{example}: the output {output!r} has {limit.metric} {value} against its baseline; "
                f"the limit is {'at most' if limit.at_most else 'at least'} {limit.bound:g}."
            )
            judgement = replace(judgement, verdict=Verdict(Status.FAIL, message))
        yield judgement
