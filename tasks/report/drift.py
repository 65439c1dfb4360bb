"""Whether a model's stored outputs have left those of another result, without running either."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from assay.errors import MissingValueError
from assay.fidelity.checks.drift import may_mend
from assay.fidelity.history.causes import changes_between
from assay.fidelity.history.twins import twin_of
from assay.fidelity.metrics.tolerances import (
    RTOL_NEEDED,
    RTOL_NEEDED_ALONE,
    Gap,
    format_1_limit,
    gap_from,
    noise_explains,
    sketched_breach,
)
from assay.fidelity.results import ExampleResult, ModelResult, StoredValue
from assay.fidelity.verdicts import Measurement
from assay.tasks.report.stored_run import StoredRun


@dataclass
class Drift:
    findings: list[str] = field(default_factory=list)
    rows: list[Measurement] = field(default_factory=list)
    untold: list[str] = field(default_factory=list)

    @property
    def message(self) -> str:
        first, *others = dict.fromkeys(self.findings) or [""]
        return f"{first} ({len(others)} more like it.)" if others else first


@dataclass(frozen=True)
class _Recorded:
    """What a run itself measured of one output, against the accepted one."""

    accepted: StoredValue
    gap: Gap
    passed: bool

    @property
    def is_excused(self) -> bool:
        return self.passed and self.gap.is_beyond_limit


def drift_from(old: ModelResult, model: str, runs: Sequence[StoredRun], stated: Mapping[str, float]) -> Drift:
    """How the model's outputs in `runs[0]` differ from `old`'s. The other runs can vouch for its noise."""
    run, drift = runs[0], Drift()
    new = run.results[model]
    for example in old.examples:
        twin = twin_of(example, new)
        if twin is None:
            _note_unmatched(drift, example, old, new, run)
            continue
        for name in example.outputs:
            try:
                gap = _gap(example, twin, name, old, runs, stated)
            except MissingValueError as error:
                drift.untold.append(
                    f"{example.name}: the output {name!r} changed, and how far cannot be told, since {error}."
                )
                continue
            drift.rows += gap.measurements(example.name, name)
            if gap.breach:
                drift.findings.append(f"{example.name}: the output {name!r} {gap.breach}.")
    return drift


def _note_unmatched(
    drift: Drift, example: ExampleResult, old: ModelResult, new: ModelResult, run: StoredRun
) -> None:
    is_stored = not any(value.private for value in example.inputs.values())
    if new.drift and is_stored and twin_of(example, run.accepted(new.model)):
        drift.findings.append(new.drift)  # The run did try these inputs, and the model refused them.
    elif changes_between(old.provenance, new.provenance).keys() - {"samples", "settings"}:
        drift.untold.append(
            f"{example.name}: this run has no outputs for the same inputs, so drift cannot be told."
        )


def _gap(
    example: ExampleResult,
    twin: ExampleResult,
    name: str,
    old: ModelResult,
    runs: Sequence[StoredRun],
    stated: Mapping[str, float],
) -> Gap:
    run, before = runs[0], example.outputs[name]
    if name not in twin.outputs:
        return Gap({"mismatch_fraction": 1.0}, "is gone")
    if twin.outputs[name].digest == before.digest:
        return Gap({"mismatch_fraction": 0.0})
    new = run.results[old.model]
    # The run's own measurement answers the question only if it was against these very bits.
    own = next(
        (one for one in _recorded(run, old.model, twin, name) if one.accepted.digest == before.digest), None
    )
    if own and own.is_excused:
        return own.gap
    try:
        gap = gap_from(
            run.read(twin.outputs[name]), run.read(before), stated, may_mend=may_mend(example, name)
        )
    except MissingValueError:
        if own is None or own.gap.limit[0] == "mismatch_fraction":
            raise
        return _by_sketch(own.gap, stated, new.provenance.settings.get("atol"))
    if not gap.breach:
        return gap
    same_model = old.provenance.model == new.provenance.model
    noises = [one.gap for each in runs for one in _recorded(each, old.model, twin, name) if one.is_excused]
    if any(noise_explains(gap, noise, same_model=same_model) for noise in noises):
        return replace(gap, breach="")
    if same_model and not run.rows:
        raise MissingValueError("the run's record of its noise is lost")
    return gap


def _by_sketch(gap: Gap, stated: Mapping[str, float], own_atol: str | None) -> Gap:
    """Only an output opens a sketch, but the run noted what it measured with its own atol and with none."""
    if gap.limit[0] != RTOL_NEEDED:
        gap = replace(gap, limit=format_1_limit(stated["rtol"])) if "rtol" in stated else gap
        return replace(gap, breach=sketched_breach(gap)) if gap.is_beyond_limit else gap
    rtol, atol = stated.get("rtol", gap.limit[1]), stated.get("atol")
    gap, alone = replace(gap, limit=(RTOL_NEEDED, rtol)), gap.metrics[RTOL_NEEDED_ALONE]
    had = None if own_atol is None else float(own_atol)
    if alone <= rtol or atol == 0:
        gap = replace(gap, metrics={**gap.metrics, RTOL_NEEDED: alone})
    elif atol is not None and gap.sqnr_db > -math.inf and not _settles(gap, had, atol):
        raise MissingValueError("its values are private, and the run measured them under another atol")
    return replace(gap, breach=sketched_breach(gap)) if gap.is_beyond_limit else gap


def _settles(gap: Gap, had: float | None, atol: float) -> bool:
    """More atol cannot fail what passed, and less cannot pass what failed."""
    return had is not None and (atol == had or (atol > had) != gap.is_beyond_limit)


def _recorded(run: StoredRun, model: str, example: ExampleResult, name: str) -> Iterator[_Recorded]:
    accepted = twin_of(example, run.accepted(model))
    if accepted is None or name not in accepted.outputs:
        return
    place = ("history", accepted.name, name)
    rows = [row for row in run.rows.get(model, ()) if (row.comparison, row.example, row.output) == place]
    for judged in (row for row in rows if row.passed is not None):
        gap = Gap({row.metric: row.value for row in rows}, limit=(judged.metric, judged.limit or 0.0))
        yield _Recorded(accepted.outputs[name], gap, bool(judged.passed))
