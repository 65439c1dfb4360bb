"""One model against its baseline. The nightly and `assay compare` both get their verdict here."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Literal

from assay.errors import AssayError
from assay.fidelity import variant_messages as say
from assay.fidelity.checks.precision import Measured, PrecisionCheck, Seen, verdicts_on
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.flaws import unnoticed_weights
from assay.fidelity.judge import Policy
from assay.fidelity.locate.tables import rewritten_weights, table_of
from assay.fidelity.messages import engine_note, precision_note, verdict_on
from assay.fidelity.ports import example_for
from assay.fidelity.results import Cost, Located, Measurement, Status, Verdict, worst
from assay.fidelity.rounding.calibration import in_calibrated_range
from assay.fidelity.rounding.measure import Rounding
from assay.fidelity.side_by_side import Call, Compared, Role, Terms, side_by_side
from assay.formats.values import Example
from assay.outside_faults import raise_if_outside_fault
from assay.runtime.engines import narrow_precision
from assay.runtime.models.base import Model
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.models.precision import HALF, narrowness
from assay.runtime.models.traits import attention_by_lengths, weight_count
from assay.runtime.sandbox.child import checkpoint
from assay.runtime.target import Target
from assay.settings import ONNX_RUNTIME, ModelSettings

Relation = Literal["variant", "variant if narrower", "likely variant", "version", "itself"]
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
    on_data: list[Verdict] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    """All but those of the outputs."""
    warnings: list[str] = field(default_factory=list)
    layers: int = 0
    is_variant: bool = True
    is_narrower: bool = False
    costs: dict[Role, Cost] = field(default_factory=dict)
    precisions: dict[Target, str] = field(default_factory=dict)
    located: Located | None = None
    doing: str = ""
    """The step in progress, if it is one whose failure leaves the verdict as it stands."""

    @property
    def verdicts(self) -> list[Verdict]:
        """Among those of one status, the first is the one to report."""
        others = (verdict for diff, verdict in self.outputs if not _is_unfit(diff))
        return [*self.unfit, *self.faults, *self.on_data, *others, *self.overall]

    @property
    def is_retrained(self) -> bool:
        """Whether it differs on its own examples. One that differs only on probes was exported wrongly."""
        differing = {bool(diff.probe) for diff, verdict in self.outputs if verdict.status is not Status.PASS}
        has_other_weights = self.layers == 0 and not differing and self.is_narrower
        return False in differing or has_other_weights

    @property
    def moved(self) -> frozenset[str]:
        """The outputs that differ."""
        return frozenset(diff.output for diff, _ in self.outputs if diff.is_breach)

    @property
    def unfit(self) -> list[Verdict]:
        """Those on outputs that are missing, have another shape, or are no longer finite."""
        return [verdict for diff, verdict in self.outputs if _is_unfit(diff)]


@dataclass(frozen=True)
class Pair:
    baseline: Model | None
    """None for one that only the store knows."""
    variant: Model
    relation: Relation
    settings: ModelSettings
    private: Collection[str] = ()
    unsearched: Collection[Role] = ("baseline", "candidate")
    is_in_a_fleet: bool = False
    """There nobody can ask for `--locate`, so a difference at full precision is traced to its layer too."""

    @property
    def other_engines(self) -> list[Target]:
        """The sides' targets that are not ONNX Runtime, on whose kernels the account of rounding rests."""
        return [
            one.target for one in (self.variant, self.baseline) if one and one.target.engine != ONNX_RUNTIME
        ]

    @property
    def is_in_doubt(self) -> bool:
        """Whether only the graphs can tell that the two are a pair."""
        return self.relation == "likely variant" and not self.settings.fidelity


def judge_pair(pair: Pair, calls: Sequence[Call]) -> Judged:
    """The problems of either side are left in `compared`, for the caller to weigh."""
    baseline, variant, limits = pair.baseline, pair.variant, pair.settings.fidelity
    is_narrower = pair.relation not in ("itself", "version") and _is_narrower(variant, baseline)
    if pair.relation == "variant if narrower":
        has_weights = isinstance(variant, OnnxFile) and weight_count(variant.structure.proto) > 0
        pair = replace(pair, relation="variant" if is_narrower and has_weights else "likely variant")
    is_judged, policy = bool(limits) or pair.relation != "version", _policy_for(pair, is_narrower)
    is_widened = HALF in variant.precision and variant.target.device == "cpu"
    seen = Seen(keeps_references=is_narrower and is_widened)
    terms = Terms(
        "baseline",
        limits,
        policy if is_judged else None,
        stated=pair.settings.stated_closeness,
        private=pair.private,
        unsearched=pair.unsearched,
        watch=seen.watch,
        has_noise=bool(limits) or not is_narrower,
        on_refusal=Status.ERROR if is_narrower else Status.FAIL,
    )
    calls, warnings = _calls_within_its_contract(pair, calls)
    calls = [*_calibrated_calls(pair, calls), *calls] if is_narrower else calls
    compared = side_by_side(baseline, variant, calls, terms)
    judged = Judged(compared, policy, warnings=warnings, is_narrower=is_narrower)
    if not is_judged:
        return judged
    judged.outputs += _verdicts_on_outputs(pair, compared, policy, is_narrower)
    check = PrecisionCheck(baseline, variant, seen, compared.diffs)
    if pair.is_in_doubt and (compared.problems or any(map(check.misfits, compared.diffs))):
        return replace(judged, is_variant=False)
    if seen.trials and not (is_narrower and pair.other_engines):
        judging = _Judging(pair, check, judged)
        if is_narrower:
            judging.by_precision()
        else:
            judging.at_full_precision()
    return replace(judged, doing="")


def _calls_within_its_contract(pair: Pair, calls: Sequence[Call]) -> tuple[Sequence[Call], list[str]]:
    """With a warning if probes are left out. ONNX Runtime's optimizer makes such encoders by default."""
    kept = [call for call in calls if not (call.example.probe and call.example.padded_side == "left")]
    if len(kept) < len(calls) and isinstance(pair.variant, OnnxFile) and isinstance(pair.baseline, OnnxFile):
        node = attention_by_lengths(pair.variant.operators)
        if node and not attention_by_lengths(pair.baseline.operators):
            return kept, [say.only_right_padding(node)]
    return calls, []


def _calibrated_calls(pair: Pair, calls: Sequence[Call]) -> Iterator[Call]:
    """Without samples, only a variant's quantizers tell which inputs it is meant for."""
    own = [call for call in calls if not call.example.probe]
    if (
        pair.baseline
        and isinstance(pair.variant, OnnxFile)
        and own
        and all(one.example.made_up for one in own)
    ):
        example: Example | None = own[0].example
        if own[0].owner == "baseline":
            example, _ = example_for(pair.variant, own[0].example, pair.baseline)
        if example and (moved := in_calibrated_range(pair.variant.structure, example)):
            yield Call(moved.name, moved)


def _policy_for(pair: Pair, is_narrower: bool) -> Policy:
    if pair.settings.fidelity:
        return Policy()
    status = Status.MEASURED if is_narrower else Status.FAIL
    excuses: Literal["any noise", "slight noise"] = (
        "any noise" if pair.relation == "itself" else "slight noise"
    )
    if pair.other_engines and (pair.variant.precision or any(map(narrow_precision, pair.other_engines))):
        return Policy(excuses, on_slight=Status.MEASURED, on_loud=Status.INCONCLUSIVE)
    return Policy(excuses, on_slight=status, on_loud=status, is_same_file=pair.relation == "itself")


def _verdicts_on_outputs(
    pair: Pair, compared: Compared, policy: Policy, is_narrower: bool
) -> Iterator[tuple[OutputDiff, Verdict]]:
    """`assay compare` calls an output as the baseline does, and the nightly as the variant does."""
    for diff in compared.diffs:
        note = precision_note(pair.variant.precision, pair.baseline.precision) if pair.baseline else ""
        if pair.is_in_a_fleet:
            note = note or ("" if is_narrower else say.IN_DOUBT if pair.is_in_doubt else say.FULL_PRECISION)
        else:
            note = note or _note_on_engines(pair)
            diff = replace(diff, output=compared.baseline_names.get(diff.output) or diff.output)
        yield diff, verdict_on(diff, policy, note=note)


def _note_on_engines(pair: Pair) -> str:
    notes = (engine_note(target.engine, narrow_precision(target)) for target in pair.other_engines)
    is_unjudged = pair.other_engines and pair.variant.precision and not pair.settings.fidelity
    return next(filter(None, notes), say.OTHER_ENGINE if is_unjudged else "")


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


class _Judging:
    """The steps after both models have run. Each adds to `judged`, which is complete between any two."""

    def __init__(self, pair: Pair, check: PrecisionCheck, judged: Judged) -> None:
        self._pair, self._check, self._judged = pair, check, judged
        self._has_limits = bool(pair.settings.fidelity)
        self._differs = not self._has_limits and any(
            verdict.status is not Status.PASS for _, verdict in judged.outputs
        )

    def by_precision(self) -> None:
        check, judged = self._check, self._judged
        if not self._has_limits:
            judged.outputs = list(self._left_to_the_layers())
        judged.overall = self._unjudged("")
        self._note(check.collapses(erased=()))
        rounding = self._rounding("Judging its layers")
        if isinstance(rounding, str):
            judged.overall = self._unjudged(rounding)
        else:
            judged.faults = []
            judged.measurements = list(_rows_of_layers(rounding)) if self._pair.is_in_a_fleet else []
            judged.layers = 0 if rounding.has_other_weights else rounding.layers
            self._note([] if rounding.has_other_weights else check.findings_of(rounding))
            is_stale = rounding.has_other_weights and not self._has_limits  # That says more than a collapse.
            collapses = [] if is_stale else list(check.collapses(rounding.erased))
            if collapses and rounding.is_out_of_range and not check.has_samples:
                judged.warnings.append(say.OUT_OF_RANGE)
            else:
                self._note(collapses)
            judged.overall = self._overall(rounding)
            self._add_the_cause(rounding, _is_unfit)
        judged.is_variant = not (self._pair.is_in_doubt and self._differs) or _shares_weights(rounding)
        if judged.is_variant and not any(one.status.is_bad for one in judged.faults):
            self._in_halves()

    def at_full_precision(self) -> None:
        pair, judged = self._pair, self._judged
        status = worst([Verdict(Status.PASS), *judged.verdicts]).status
        if status is Status.PASS:
            unnoticed = _unnoticed_weights(pair, judged.compared.diffs)
            judged.overall += map(_softened, unnoticed) if pair.is_in_doubt else unnoticed
        if status is Status.PASS or self._has_limits or not pair.is_in_a_fleet:
            return
        judged.is_variant = not pair.is_in_doubt
        rounding = self._rounding("Looking for the layer at fault")
        judged.is_variant = judged.is_variant or _shares_weights(rounding)
        if not isinstance(rounding, str):
            self._add_the_cause(rounding, lambda _: True)
        if pair.is_in_doubt:  # It may be a fine-tuned sibling, and nothing says that it is meant to agree.
            judged.outputs = [
                (diff, own if _is_unfit(diff) else _softened(own)) for diff, own in judged.outputs
            ]

    def _add_the_cause(self, rounding: Rounding, is_due: Callable[[OutputDiff], bool]) -> None:
        """To the message of each such output that fails."""
        for place, (diff, own) in enumerate(self._judged.outputs):
            if (
                rounding.findings
                and not rounding.has_other_weights
                and own.status is Status.FAIL
                and is_due(diff)
            ):
                message = f"{own.message} {say.of_finding(rounding.findings[0])}"
                self._judged.outputs[place] = diff, replace(own, message=message)

    def _left_to_the_layers(self) -> Iterator[tuple[OutputDiff, Verdict]]:
        """An output still fails if it does not fit its baseline's, or is not finite."""
        for own, (diff, verdict) in zip(self._judged.compared.diffs, self._judged.outputs, strict=True):
            is_left = verdict.status is Status.MEASURED or (diff.mismatch and not self._check.misfits(own))
            yield diff, Verdict(Status.PASS) if is_left else verdict

    def _overall(self, rounding: Rounding) -> list[Verdict]:
        if rounding.has_other_weights:
            first, *_ = verdicts_on(self._check.findings_of(rounding))
            return (
                [] if self._has_limits else [replace(first, message=f"{first.message} {say.OTHER_WEIGHTS}")]
            )
        if rounding.unjudged:
            return self._unjudged(say.unknown_rounding(rounding.unjudged))
        message = say.of_pass(self._check.sqnr_db, self._check.unequal, rounding.layers)
        if self._check.has_samples or not rounding.has_ranges:
            return [Verdict(Status.PASS, message)]
        # Wrong ranges and inputs that do not suit the right ones look alike, so neither is claimed.
        if self._check.is_far_off and not self._has_limits:
            return [Verdict(Status.MEASURED, f"{message} {say.FAR_OFF}")]
        return [Verdict(Status.PASS, f"{message} {say.NO_SAMPLES}")]

    def _in_halves(self) -> None:
        judged = self._judged
        judged.doing = "Running it in float16"
        checkpoint(replace(judged, overall=[*judged.overall, *self._unjudged("")]))
        try:
            self._note(self._check.halves())
        except AssayError as error:
            raise_if_outside_fault(error)
            judged.overall += self._unjudged(f"It could not be run in float16 as a GPU would. {error}")

    def _rounding(self, doing: str) -> Rounding | str:
        """Or else the reason why there is none."""
        if self._pair.baseline is None:
            return "Only the store has its baseline."
        self._judged.doing = doing
        checkpoint(self._judged)
        try:
            return self._check.rounding()
        except AssayError as error:
            raise_if_outside_fault(error)
            return str(error)

    def _unjudged(self, reason: str) -> list[Verdict]:
        """Outputs that agree, or that a limit judges, need no more."""
        return [Verdict(Status.MEASURED, say.unjudged(self._check.sqnr_db, reason))] if self._differs else []

    def _note(self, measured: Iterable[Measured]) -> None:
        measured = list(measured)
        self._judged.faults += verdicts_on(measured)
        self._judged.measurements += (row for diff, _ in measured for row in diff.rows())


def _rows_of_layers(rounding: Rounding) -> Iterator[Measurement]:
    """For the report to draw. Nothing judges them."""
    for node, gap in rounding.gaps.items():
        yield Measurement("each layer", node, "baseline", "layer_error_db", -gap.sqnr_db)
        yield Measurement("each layer", node, "baseline", "layer_predicted_db", gap.predicted_db)


def _softened(verdict: Verdict) -> Verdict:
    return replace(verdict, status=Status.MEASURED) if verdict.status is Status.FAIL else verdict


def _is_unfit(diff: OutputDiff) -> bool:
    return bool(diff.mismatch or diff.new_nonfinite)


def _shares_weights(rounding: Rounding | str) -> bool:
    return not isinstance(rounding, str) and rounding.shared >= _SHARED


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
