"""What a model was held against, and how each of those comparisons ended."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from assay.fidelity.diffs import OF_PRECISION, Check
from assay.fidelity.evaluation.verdicts import decline_in
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.results import Measurement, ModelResult, Status
from assay.formats.values import PROBE
from assay.text import counted, some

Outcome = Literal["agrees", "differs", "measured", "unchanged"]


class Held(NamedTuple):
    outcome: Outcome
    extent: str
    """How much evidence that was."""


def checks_of(
    result: ModelResult, rows: Sequence[Measurement], accepted: Accepted | None
) -> dict[Check, Held]:
    """Only the comparisons that were made. The result says what it can where the rows are lost."""
    by_check = defaultdict[str | None, list[Measurement]](list)
    for row in rows:
        by_check[row.comparison].append(row)
    found: dict[Check, Held | None] = {
        "reference": _of_rows(by_check["reference"]),
        "labels": _of_labels(result, accepted),
        "baseline": _of_baseline(result, by_check["baseline"]),
        "history": _of_history(result, by_check["history"], accepted),
        "device": _of_targets(result, by_check["device"]),
        "invariance": _of_itself(result, by_check["invariance"]),
    }
    return {check: held for check, held in found.items() if held}


def _outcome(rows: Sequence[Measurement]) -> Outcome:
    judged = {row.passed for row in rows}
    return "differs" if False in judged else "agrees" if True in judged else "measured"


def _outcome_of(statuses: Sequence[Status]) -> Outcome:
    if any(status.is_bad for status in statuses):
        return "differs"
    return "agrees" if statuses and all(status is Status.PASS for status in statuses) else "measured"


def _of_rows(rows: Sequence[Measurement]) -> Held | None:
    examples = {row.example for row in rows}
    probes = sum(name.startswith(PROBE) for name in examples)
    numbers = {"example": len(examples) - probes, "probe": probes}
    extent = " and ".join(counted(number, noun) for noun, number in numbers.items() if number)
    return Held(_outcome(rows), extent) if rows else None


def _of_labels(result: ModelResult, accepted: Accepted | None) -> Held | None:
    if not (labelled := [one for one in result.evaluations if one.metric]):
        return None
    # With no baseline and no limit, a figure is only stated.
    statuses = [one.verdict.status for one in labelled if one.verdict]
    is_judged = any(one.baseline for one in labelled) or "fidelity" in result.provenance.settings
    has_declined = accepted and decline_in(accepted.result.evaluations, result.evaluations)
    outcome: Outcome = "differs" if has_declined else _outcome_of(statuses)
    rows = counted(sum(one.rows for one in labelled), "row")
    return Held(
        outcome if is_judged or outcome == "differs" else "measured",
        f"{rows} of {some(one.data for one in labelled)}",
    )


def _of_baseline(result: ModelResult, rows: Sequence[Measurement]) -> Held | None:
    baseline = result.baseline
    if baseline is None or not (baseline.agreements or baseline.fault):
        return None
    examples = counted(len({one.example for one in baseline.agreements}), "input")
    extent = (
        f"{counted(baseline.layers, 'layer')}, and its outputs on {examples}" if baseline.layers else examples
    )
    if baseline.decline or (baseline.fault and baseline.fault.status.is_bad):
        return Held("differs", extent)
    if baseline.without_limits:
        return Held(_outcome_of([baseline.without_limits.status]), extent)
    if "fidelity" in result.provenance.settings:
        return Held(_outcome([row for row in rows if row.metric not in OF_PRECISION]), extent)
    # Fewer bits are judged by their layers. Labels or noise may have excused a difference at full precision.
    unequal = [
        row.value for row in rows if row.metric == "mismatch_fraction" and not row.example.startswith(PROBE)
    ]
    agrees = baseline.layers or (unequal and not any(unequal))
    return Held("agrees" if agrees and not baseline.is_earlier_version else "measured", extent)


def _of_history(result: ModelResult, rows: Sequence[Measurement], accepted: Accepted | None) -> Held | None:
    held = _of_rows(rows)
    if result.drift:
        return Held("differs", held.extent if held else "")
    if held:  # With no drift, a broken limit was the model's own noise, or its labels excused it.
        return held._replace(outcome="measured") if held.outcome == "differs" else held
    is_reused = result.cached and accepted is not None and bool(accepted.result.examples)
    return Held("unchanged", "Nothing has changed, so it did not run again") if is_reused else None


def _of_targets(result: ModelResult, rows: Sequence[Measurement]) -> Held | None:
    if not result.targets:
        return _of_rows(rows)
    has_declined = any(one.decline for one in result.targets)
    outcome = "differs" if has_declined else _outcome_of([one.status for one in result.targets])
    return Held(outcome, some(one.name for one in result.targets))


def _of_itself(result: ModelResult, rows: Sequence[Measurement]) -> Held | None:
    names = list(dict.fromkeys(row.example.removeprefix("invariance(").removesuffix(")") for row in rows))
    probes = sum(one.probe is not None for one in result.examples)
    if not (names or probes or result.properties):
        return None
    extent = "; ".join(filter(None, [counted(probes, "probe") if probes else "", some(names)]))
    return Held("differs" if result.properties else _outcome(rows), extent)
