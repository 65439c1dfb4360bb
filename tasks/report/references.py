"""Judge a stored example against its references again, by another rtol or atol."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import msgspec

from assay.errors import MissingValueError
from assay.fidelity.checks.reference import compare_references, verdict_of
from assay.fidelity.diffs import stored_diffs
from assay.fidelity.results import ExampleResult, Measurement, Status, Verdict
from assay.protocol.tolerances import Closeness, elementwise, parse_tolerance
from assay.tasks.report.stored_run import StoredRun


def rejudge_example(
    run: StoredRun, model: str, example: ExampleResult, stated: Mapping[str, float]
) -> tuple[ExampleResult, list[Measurement] | None]:
    """With its new measurements, if it has any. Raises `MissingValueError` where the store cannot tell."""
    old = {name: one for name, text in example.tolerances.items() if (one := parse_tolerance(text).closeness)}
    new = {name: replace(closeness, **stated) for name, closeness in old.items()}
    if new == old or not example.outputs:
        return example, None
    is_tighter, is_looser = _any_below(new, old), _any_below(old, new)
    tolerances = {name: elementwise(closeness) for name, closeness in new.items()}
    verdict, rows = Verdict(example.status, example.message), None
    if is_tighter or example.status is not Status.PASS:
        try:
            references = run.read_all(example.references)
            unrun = replace(
                run.example(example), references=references, tolerances=tolerances, made_up=example.made_up
            )
            banned = partial(_banned_share, run, model, example)
            diffs = compare_references(unrun, run.read_all(example.outputs), banned)
            verdict, rows = verdict_of(diffs), [row for diff in diffs for row in diff.rows()]
        except MissingValueError:
            if example.status is Status.PASS and (told := _by_metrics(run, model, example, new)):
                verdict = told
            elif example.status is Status.PASS or is_looser:
                raise
    if example.status is Status.INCONCLUSIVE and verdict.status is not Status.PASS:
        if is_tighter and len(new) > 1:
            raise MissingValueError("only running it tells which of its outputs are random")
        verdict = Verdict(example.status, example.message)
    changes = {"status": verdict.status, "message": verdict.message, "tolerances": tolerances}
    return msgspec.structs.replace(example, **changes), rows


def _banned_share(run: StoredRun, model: str, example: ExampleResult, output: str) -> float:
    """What the run found to be bans. In an example that passed, all of them were."""
    place = example.name, output, "nonfinite_fraction"
    rows = (row for row in run.rows.get(model, ()) if (row.example, row.output, row.metric) == place)
    return float(example.status is Status.PASS or any(row.passed for row in rows))


def _any_below(these: Mapping[str, Closeness], those: Mapping[str, Closeness]) -> bool:
    return any(one.rtol < those[name].rtol or one.atol < those[name].atol for name, one in these.items())


def _by_metrics(
    run: StoredRun, model: str, example: ExampleResult, closeness: Mapping[str, Closeness]
) -> Verdict | None:
    """For an example that passed, so that only floats differ. Its metrics may settle the answer."""
    is_certain, diffs = True, stored_diffs(run.rows.get(model, ()), "reference", example.name)
    for name, limit in closeness.items():
        metrics = diffs[name].metrics if name in diffs else {}
        if "rmse" not in metrics:  # Text, which is exact; or the metrics are lost.
            is_certain &= bool(metrics)
        elif metrics["max_abs"] > limit.atol and metrics["max_rel"] > limit.rtol:
            # Were every element close, their root mean squares would be too.
            signal = metrics["rmse"] * math.pow(10, min(metrics["sqnr_db"], 3000) / 20)
            if limit.atol == 0 or metrics["rmse"] > limit.atol + limit.rtol * signal:
                return Verdict(
                    Status.FAIL,
                    f"{example.name}: the output {name!r} differs from its reference by up to "
                    f"{metrics['max_abs']:.3g} (rtol {limit.rtol:g}, atol {limit.atol:g}).",
                )
            is_certain = False
    return Verdict(Status.PASS) if is_certain else None
