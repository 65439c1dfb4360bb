"""Run two models on the same inputs and compare them. Baselines, targets and `assay compare` use it."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

from assay.errors import AssayError, MissingValueError, RunError
from assay.fidelity.compare import alone, compare, missing
from assay.fidelity.diffs import Check, OutputDiff, Rerun
from assay.fidelity.execution import Probing, verdict_on_failure
from assay.fidelity.judge import NOISE_MARGIN_DB, QUIET_DB, Policy, judge, with_limits_for_probes
from assay.fidelity.messages import verdict_on_inputs, verdict_on_refusal
from assay.fidelity.metrics.orders import paired_in_order
from assay.fidelity.metrics.tolerances import NO_LIMITS, default_tolerance
from assay.fidelity.noise import Suspect, measure_noise
from assay.fidelity.ports import example_for, paired_outputs
from assay.fidelity.results import Status, Verdict, verdict_for
from assay.formats.values import Example, Outputs
from assay.protocol.tolerances import parse_tolerance
from assay.runtime.models.base import Model, Privacy
from assay.runtime.sandbox.child import checkpoint

Role = Literal["baseline", "candidate"]
Models = Mapping[Role, Model | None]

RUNS = 6
"""About how often that loads a model, which its time limit must allow for."""


def _nothing_stored(_: Role) -> None:
    return None


@dataclass(frozen=True)
class Call:
    """One example for both sides."""

    label: str
    example: Example
    owner: Role = "candidate"
    """Whose names the example has."""
    stored: Callable[[Role], Outputs | None] = _nothing_stored
    """A side's outputs from an earlier run, which spare it this one."""


@dataclass(frozen=True)
class Terms:
    check: Check
    limits: str | None
    policy: Policy | None
    """None if the two are only measured."""
    stated: Mapping[str, float] = field(default_factory=dict)
    """The user's rtol and atol, for when there are no limits."""
    private: Collection[str] = ()
    """The outputs that are known to be private."""
    unsearched: Collection[Role] = ("baseline", "candidate")
    """The sides whose outputs have not been searched for weights yet."""
    watch: Callable[[Call, "Run", "Run", Mapping[str, str]], None] | None = None
    """It sees each call's runs, the baseline's first, and the candidate's name for each output."""
    has_noise: bool = True
    """Whether it is worth running the baseline again to explain a difference."""
    on_refusal: Status = Status.FAIL
    """For a candidate that does not run on a probe on which its baseline does."""


@dataclass
class Compared:
    """It holds no values, so it is also the checkpoint that outlives a crash."""

    running: Role | None = "baseline"
    """None once both have run. From then on a crash only leaves the differences unexcused."""
    diffs: list[OutputDiff] = field(default_factory=list)
    """An output goes by the candidate's name for it, if there is one."""
    baseline_names: dict[str, str | None] = field(default_factory=dict)
    """By the candidate's name for each output. None for one that the baseline lacks."""
    problems: dict[Verdict, Role | None] = field(default_factory=dict)
    """Each error, with its side. Inputs that do not pair are a failure of neither side alone."""

    @contextmanager
    def blaming(self, role: Role, example: Example | None = None) -> Iterator[None]:
        """An error ends the block, and is noted as that side's. `example` may be what is at fault."""
        self.running = role
        checkpoint(self)
        try:
            yield
        except AssayError as error:
            refused = example if isinstance(error, RunError) else None
            self.problems[verdict_on_failure(refused, error) if refused else verdict_for(error)] = role


def side_by_side(baseline: Model | None, candidate: Model, calls: Sequence[Call], terms: Terms) -> Compared:
    """A baseline that only the store knows is None."""
    if baseline and any(call.example.probe for call in calls) and baseline.precision != candidate.precision:
        # Fewer bits cover a range, and nothing says that these magnitudes lie in it.
        calls = [call for call in calls if call.example.probe not in ("magnitude", "contrast")]
    seeded = baseline.seeded_alike(candidate) if baseline else None
    if seeded is None:
        return _compared({"baseline": baseline, "candidate": candidate}, calls, terms, ["redraw"])
    unstored = [Call(call.label, call.example, call.owner) for call in calls]
    compared = _compared({"baseline": seeded[0], "candidate": seeded[1]}, unstored, terms, [])
    policy = terms.policy or Policy()
    if terms.policy and not any(judge(diff, policy).is_unexplained for diff in compared.diffs):
        return compared
    # The runtime's own seeds can also make two exports draw alike, so the closer of the two results stands.
    own = _compared(
        {"baseline": baseline, "candidate": candidate}, calls, replace(terms, watch=None), None
    ).diffs
    closest = {}
    for diff in sorted(
        [*own, *compared.diffs], key=lambda one: (judge(one, policy).status.rank, one.sqnr_db)
    ):
        closest[diff.example, diff.output] = diff
    return replace(compared, diffs=[closest[diff.example, diff.output] for diff in compared.diffs])


def _compared(models: Models, calls: Sequence[Call], terms: Terms, reruns: list[Rerun] | None) -> Compared:
    """`reruns` are those that measure randomness. With None, no noise is measured at all."""
    compared, suspects = Compared(), list[Suspect]()
    for call in calls:
        runs = {}
        for role, model in models.items():
            with compared.blaming(role):
                runs[role] = _run(models, role, call, terms, compared)
            if model and call is calls[-1]:  # With one example, the two are never loaded together.
                model.release()
            if not runs.get(role):
                break
        if (theirs := runs.get("baseline")) and (ours := runs.get("candidate")):
            suspects += _suspects(models, call, theirs, ours, terms, compared)
    if terms.limits:
        for suspect, diff in zip(
            suspects, with_limits_for_probes([one.diff for one in suspects]), strict=True
        ):
            suspect.diff = diff
    compared.running, compared.diffs = None, [suspect.diff for suspect in suspects]
    checkpoint(compared)
    if (
        (baseline := models["baseline"])
        and (policy := terms.policy)
        and reruns is not None
        and terms.has_noise
    ):
        measure_noise(baseline, suspects, reruns, policy)
        # Slight noise explains no greater difference, so that is spared the runs.
        least = QUIET_DB - NOISE_MARGIN_DB if policy.excuses == "slight noise" else -math.inf
        harmless: list[Rerun] = ["nudge", "threads"]
        # A difference between two optimizer levels would always be explained by switching the optimizer.
        harmless += (
            ["optimizer"] if len({one.target.optimizer for one in models.values() if one}) == 1 else []
        )
        if policy.excuses != "randomness":
            measure_noise(baseline, [one for one in suspects if one.diff.sqnr_db >= least], harmless, policy)
    return replace(compared, diffs=[suspect.diff for suspect in suspects])


class Run(NamedTuple):
    example: Example
    outputs: Outputs
    private: Collection[str] = ()


def _run(models: Models, role: Role, call: Call, terms: Terms, compared: Compared) -> Run | None:
    """None if that side cannot take the example, or fails on it."""
    model, owner, example = models[role], models[call.owner], call.example
    if model and owner and role != call.owner:
        lent, unpaired = example_for(model, example, owner)
        compared.problems |= {verdict_on_inputs(unpaired): None} if unpaired else {}
        if lent is None:
            return None
        example = lent
    if example.probe and model and not model.has_shapes_for(example):
        return None
    if stored := call.stored(role):
        return Run(example, stored)
    if model is None:
        raise MissingValueError("The fleet lacks it, and the store has no outputs of it for these inputs.")
    model.load(example)
    # Once the baseline has run on some inputs, made up or not, they excuse no error of the candidate.
    with compared.blaming(role, example if role == "baseline" else None):
        if example.probe:
            checkpoint(Probing(example.name))
        try:
            outputs = model.draw(example)
        except RunError as error:
            if not example.probe:
                raise
            if role == "candidate":
                compared.problems[replace(verdict_on_refusal(example, error), status=terms.on_refusal)] = role
            return None
        privacy = model.privacy(example, outputs) if role in terms.unsearched else Privacy()
        return Run(example, outputs, privacy.among(outputs))
    return None


def _suspects(
    models: Models, call: Call, theirs: Run, ours: Run, terms: Terms, compared: Compared
) -> Iterator[Suspect]:
    baseline, labelled = models["baseline"], replace(call.example, name=call.label)
    names = paired_outputs(theirs.outputs, baseline, ours.outputs, models["candidate"], call.example)
    compared.baseline_names |= dict.fromkeys(ours.outputs) | {own: name for name, own in names.items()}
    private = {*terms.private, *theirs.private, *ours.private}
    actual = paired_in_order(theirs.outputs, ours.outputs, names, call.example.order)
    if terms.watch:
        terms.watch(call, theirs, ours._replace(outputs=actual), names)
    for name, value in theirs.outputs.items():
        if not all(labelled.is_judged_on(one, value) for one in (name, names.get(name, name))):
            continue
        if name not in names:
            yield Suspect(missing(terms.check, labelled, name), theirs.example, name, None)
            continue
        if terms.limits:
            tolerance = parse_tolerance(terms.limits)
        else:
            tolerance = default_tolerance(value, terms.stated) if terms.policy else NO_LIMITS
        diff = compare(terms.check, labelled, names[name], actual[names[name]], value, tolerance)
        # No one has searched a probe's outputs for weights on behalf of this comparison.
        diff = replace(diff, private=bool(labelled.probe) or not private.isdisjoint({name, names[name]}))
        # Two sides that answer made-up inputs with the same NaN show nothing about each other.
        if baseline and terms.policy and labelled.made_up and not diff.is_breach:
            own = alone(labelled, name, value, partial(baseline.banned_share, theirs.example, name))
            diff = replace(diff, faulty_nonfinite=own.faulty_nonfinite if own else 0.0)
        yield Suspect(diff, theirs.example, name, value if diff.is_breach else None)
