"""One model against its baseline. The nightly and `assay compare` both get their verdict here."""

import math
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Literal

from assay.errors import AssayError
from assay.fidelity import variant_messages as say
from assay.fidelity.checks.precision import Measured, PrecisionCheck, Seen, of_rounding, verdicts_on
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.flaws import unnoticed_weights
from assay.fidelity.judge import Policy
from assay.fidelity.locate.tables import rewritten_weights, table_of
from assay.fidelity.messages import precision_note, verdict_on
from assay.fidelity.results import Located, Measurement, Status, Verdict, worst
from assay.fidelity.rounding.measure import Rounding
from assay.fidelity.side_by_side import Call, Compared, Role, Terms, side_by_side
from assay.outside_faults import raise_if_outside_fault
from assay.runtime.models.base import Model
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.models.precision import HALF, narrowness
from assay.runtime.sandbox.child import checkpoint
from assay.settings import ModelSettings

Relation = Literal["variant", "likely variant", "version", "itself"]
"""What a model is to its baseline. A likely variant is one only if the two graphs share their weights."""

_NARROWER_SHARE = 0.1
_SHARED = 0.5


@dataclass
class Judged:
    """It holds no values, so it is also the checkpoint that outlives a crash."""

    compared: Compared = field(default_factory=Compared)
    policy: Policy = field(default_factory=Policy)
    outputs: list[tuple[OutputDiff, Verdict]] = field(default_factory=list)
    """The verdict on each output, by the user's limits or the default ones."""
    faults: list[Verdict] = field(default_factory=list)
    """Those that no limit replaces."""
    overall: list[Verdict] = field(default_factory=list)
    """What the layers say where nothing is at fault, and other verdicts that limits would replace."""
    measurements: list[Measurement] = field(default_factory=list)
    """All but those of the outputs."""
    warnings: list[str] = field(default_factory=list)
    layers: int = 0
    is_variant: bool = True
    located: Located | None = None
    doing: str = ""
    """The step in progress, if it is one whose failure leaves the verdict as it stands."""

    @property
    def verdicts(self) -> list[Verdict]:
        return [*self.faults, *(verdict for _, verdict in self.outputs), *self.overall]


@dataclass(frozen=True)
class Pair:
    baseline: Model | None
    """None for one that only the store knows."""
    variant: Model
    relation: Relation
    settings: ModelSettings
    private: Collection[str] = ()
    unsearched: Collection[Role] = ("baseline", "candidate")
    explains: bool = False
    """Whether to look for the layer behind a difference at full precision too."""


def judge_pair(pair: Pair, calls: Sequence[Call]) -> Judged:
    """The problems of either side are left in `compared`, for the caller to weigh."""
    baseline, variant, limits = pair.baseline, pair.variant, pair.settings.fidelity
    is_narrower = pair.relation not in ("itself", "version") and _is_narrower(variant, baseline)
    policy = Policy()
    if not limits:
        status = Status.MEASURED if is_narrower else Status.FAIL
        policy = Policy(
            "any noise" if pair.relation == "itself" else "slight noise", on_slight=status, on_loud=status
        )
    is_judged = bool(limits) or pair.relation != "version"
    seen = Seen(keeps_references=is_narrower and HALF in variant.precision and variant.target.device == "cpu")
    terms = Terms(
        "baseline",
        limits,
        policy if is_judged else None,
        pair.settings.stated_closeness,
        pair.private,
        pair.unsearched,
        seen.watch,
        bool(limits) or not is_narrower,
    )
    compared = side_by_side(baseline, variant, calls, terms)
    judged, check = Judged(compared, policy), PrecisionCheck(baseline, variant, seen, compared.diffs)
    if not is_judged:
        return judged
    note = precision_note(variant.precision, baseline.precision) if baseline and compared.diffs else ""
    note = note or (say.FULL_PRECISION if pair.explains and not is_narrower else "")
    names = compared.baseline_names if not pair.explains else {}
    for diff in (replace(one, output=names.get(one.output) or one.output) for one in compared.diffs):
        judged.outputs.append((diff, verdict_on(diff, policy, note=note)))
    is_fitting = not compared.problems and not any(_misfits(one, check) for one in compared.diffs)
    if pair.relation == "likely variant" and not limits and not is_fitting:
        return replace(judged, is_variant=False)
    if seen.trials and is_narrower:
        _by_precision(pair, check, judged)
    elif seen.trials:
        _at_full_precision(pair, check, judged)
    return replace(judged, doing="")


def _is_narrower(variant: Model, baseline: Model | None) -> bool:
    """A baseline may have a few narrow values of its own, and a variant may approximate without any."""
    if variant.precision - (baseline.precision if baseline else set()):
        return True
    if not (isinstance(variant, OnnxFile) and isinstance(baseline, OnnxFile)):
        return False
    ours, theirs = narrowness(variant.operators), narrowness(baseline.operators)
    return ours[0] > theirs[0] + _NARROWER_SHARE or (
        ours[1] > theirs[1] and not baseline.precision - variant.precision
    )


def _misfits(diff: OutputDiff, check: PrecisionCheck) -> bool:
    return bool(diff.mismatch) and not (diff.mismatch == "extent" and diff.output in check.unsteady)


def _by_precision(pair: Pair, check: PrecisionCheck, judged: Judged) -> None:
    limits, sqnr_db = pair.settings.fidelity, check.sqnr_db
    differs = bool(not limits and any(verdict.status is not Status.PASS for _, verdict in judged.outputs))
    if not limits:  # From here on the layers decide, except where an output does not fit or is not finite.
        own = zip(judged.compared.diffs, judged.outputs, strict=True)
        judged.outputs = [
            (
                diff,
                Verdict(Status.PASS)
                if verdict.status is Status.MEASURED or (diff.mismatch and not _misfits(ours, check))
                else verdict,
            )
            for ours, (diff, verdict) in own
        ]

    def unjudged(reason: str) -> list[Verdict]:
        return [Verdict(Status.MEASURED, say.unjudged(sqnr_db, reason))] if differs else []

    judged.overall = unjudged("")
    _note(judged, list(check.collapses(())))
    rounding = _rounding(pair, check, judged, "Judging its layers")
    if isinstance(rounding, str):
        judged.overall = unjudged(rounding)
        judged.is_variant = pair.relation != "likely variant" or bool(limits) or not differs
    else:
        judged.faults, judged.measurements, judged.layers = [], [], rounding.layers
        judged.is_variant = (
            pair.relation != "likely variant" or bool(limits) or not differs or rounding.shared >= _SHARED
        )
        if not rounding.has_other_weights:
            _note(judged, of_rounding(rounding))
        _note(judged, list(check.collapses(rounding.erased)))
        judged.overall = _overall(rounding, sqnr_db, unjudged, bool(limits))
    if judged.is_variant and not any(one.status.is_bad for one in judged.faults):
        _in_halves(check, judged, unjudged)


def _overall(
    rounding: Rounding, sqnr_db: float | None, unjudged: Callable[[str], list[Verdict]], has_limits: bool
) -> list[Verdict]:
    if rounding.has_other_weights:
        first, *_ = verdicts_on(of_rounding(rounding))
        return [] if has_limits else [replace(first, message=f"{first.message} {say.OTHER_WEIGHTS}")]
    if rounding.unjudged:
        return unjudged(say.unknown_rounding(rounding.unjudged))
    return [Verdict(Status.PASS, say.of_pass(sqnr_db, rounding.layers))]


def _in_halves(check: PrecisionCheck, judged: Judged, unjudged: Callable[[str], list[Verdict]]) -> None:
    passed, judged.doing = judged.overall, "Running it in float16"
    checkpoint(replace(judged, overall=[*passed, *unjudged("")]))
    try:
        measured = list(check.halves())
    except AssayError as error:
        raise_if_outside_fault(error)
        judged.overall += unjudged(f"It could not be run in float16 as a GPU would. {error}")
    else:
        _note(judged, measured)


def _at_full_precision(pair: Pair, check: PrecisionCheck, judged: Judged) -> None:
    verdict = worst([Verdict(Status.PASS), *judged.verdicts])
    if verdict.status is Status.PASS:
        judged.overall += _unnoticed_weights(pair, judged.compared.diffs)
    elif pair.explains and not pair.settings.fidelity:
        judged.is_variant = pair.relation != "likely variant"
        rounding = _rounding(pair, check, judged, "Looking for the layer at fault")
        if not isinstance(rounding, str):
            judged.is_variant = judged.is_variant or rounding.shared >= _SHARED
            if rounding.findings and verdict.status is Status.FAIL and not rounding.has_other_weights:
                first = next(
                    place for place, one in enumerate(judged.outputs) if one[1].status is Status.FAIL
                )
                diff, own = judged.outputs[first]
                judged.outputs[first] = (
                    diff,
                    replace(own, message=f"{own.message} {say.of_finding(rounding.findings[0])}"),
                )


def _rounding(pair: Pair, check: PrecisionCheck, judged: Judged, doing: str) -> Rounding | str:
    """Or else the reason why there is none."""
    if pair.baseline is None:
        return "Only the store has its baseline."
    judged.doing = doing
    checkpoint(judged)
    try:
        return check.rounding()
    except AssayError as error:
        raise_if_outside_fault(error)
        return str(error)


def _note(judged: Judged, measured: Sequence[Measured]) -> None:
    judged.faults += verdicts_on(measured)
    judged.measurements += (row for diff, _ in measured for row in diff.rows())


def _unnoticed_weights(pair: Pair, diffs: Sequence[OutputDiff]) -> list[Verdict]:
    """Where the user has loosened the comparison, weights may differ as long as some example shows it."""
    baseline, variant, settings = pair.baseline, pair.variant, pair.settings
    is_equal = all(diff.sqnr_db == math.inf for diff in diffs)
    if (
        not (isinstance(baseline, OnnxFile) and isinstance(variant, OnnxFile))
        or baseline.path == variant.path
    ):
        return []
    if not is_equal and (settings.fidelity or settings.stated_closeness):
        return []
    table = table_of(deepcopy(baseline.structure), public=True)
    names = rewritten_weights(table, deepcopy(variant.structure), by_any_bit=is_equal)
    return [Verdict(Status.FAIL, unnoticed_weights(names))] if names else []
