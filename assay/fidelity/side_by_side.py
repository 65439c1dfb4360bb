"""Run two models on the same inputs and compare them. Baselines, targets and `assay compare` use it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from assay.errors import AssayError, MissingValueError
from assay.fidelity.compare import alone, compare, missing
from assay.fidelity.diffs import Check, OutputDiff, Rerun
from assay.fidelity.judge import NOISE_MARGIN_DB, QUIET_DB, Policy
from assay.fidelity.metrics.tolerances import NO_LIMITS, default_tolerance
from assay.fidelity.noise import Suspect, measure_noise
from assay.fidelity.ports import UnpairedInputsError, example_for, paired_ports
from assay.formats.values import Example, Outputs
from assay.protocol.tolerances import parse_tolerance
from assay.runtime.models.base import Model
from assay.runtime.sandbox.child import checkpoint

Role = Literal["baseline", "candidate"]

RUNS = 6
"""About how often that loads a model, which its time limit must allow for."""


@dataclass
class Call:
    """One example, and what each side makes of it."""

    label: str
    example: Example
    owner: Role = "candidate"
    """Whose names the example has."""
    outputs: dict[Role, Outputs] = field(default_factory=dict)
    """Stored ones spare a run to a model that draws no random numbers."""
    examples: dict[Role, Example] = field(default_factory=dict)


@dataclass(frozen=True)
class Terms:
    check: Check
    limits: str | None
    policy: Policy | None
    """None if the two are only measured."""
    stated: Mapping[str, float] = field(default_factory=dict)
    """The user's rtol and atol, for when there are no limits."""
    private: Mapping[Role, frozenset[str]] = field(default_factory=dict)
    """The private outputs of each side that need not be searched for weights again."""


@dataclass(frozen=True)
class Failure:
    role: Role
    error: AssayError
    example: Example | None = None
    """The one that it loaded for and then refused, without its values."""


@dataclass
class Compared:
    """It holds no values, so it is also the checkpoint that outlives a crash."""

    running: Role | None = "baseline"
    """None once both have run. From then on a crash only leaves the differences unexcused."""
    diffs: list[OutputDiff] = field(default_factory=list)
    """An output goes by the candidate's name for it, if there is one."""
    baseline_names: dict[str, str] = field(default_factory=dict)
    extra_outputs: list[str] = field(default_factory=list)
    unpaired_inputs: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    @contextmanager
    def blaming(self, role: Role, example: Example | None = None) -> Iterator[None]:
        """An error ends the block, and is noted as that side's."""
        self.running = role
        checkpoint(self)
        try:
            yield
        except UnpairedInputsError as error:
            self.unpaired_inputs = error.names
        except AssayError as error:
            bare = example and Example(example.name, {}, made_up=example.made_up)
            self.failures.append(Failure(role, error.with_traceback(None), bare))


def side_by_side(baseline: Model | None, candidate: Model, calls: Sequence[Call], terms: Terms) -> Compared:
    """A baseline that only the store knows is None. One model is loaded at a time."""
    compared, private = Compared(), {role: set(names) for role, names in terms.private.items()}
    baseline, candidate = baseline and baseline.seeded_by_graph(), candidate.seeded_by_graph()
    models: dict[Role, Model | None] = {"baseline": baseline, "candidate": candidate}
    for role, model in models.items():
        for call in calls:
            is_due = role == "baseline" or "baseline" in call.outputs
            if is_due and _ran(models, role, call, compared) and model and role not in terms.private:
                privacy = model.privacy(call.examples[role], call.outputs[role])
                private.setdefault(role, set()).update(privacy.among(call.outputs[role]))
        if model:
            model.release()
    suspects = [
        suspect
        for call in calls
        if len(call.outputs) == len(models)
        for suspect in _compared(
            baseline, candidate, call, terms, compared, set[str]().union(*private.values())
        )
    ]
    compared.running, compared.diffs = None, [suspect.diff for suspect in suspects]
    checkpoint(compared)
    if baseline and terms.policy:
        _measure_noise(baseline, candidate, suspects, terms.policy)
    return replace(compared, diffs=[suspect.diff for suspect in suspects])


def _ran(models: Mapping[Role, Model | None], role: Role, call: Call, compared: Compared) -> bool:
    """Give the call that side's outputs, if they can be had. True if it took a run."""
    model, owner, stored = models[role], models[call.owner], call.outputs.pop(role, None)
    with compared.blaming(role):
        example = call.example
        if model and owner and role != call.owner:
            example, left_over = example_for(model, example, owner)
            compared.unpaired_inputs = left_over or compared.unpaired_inputs
        call.examples[role] = example
        if stored is not None and (model is None or model.is_steady):
            call.outputs[role] = stored
            return False
        if model is None:
            raise MissingValueError(
                "It is not in this fleet, and the store has no outputs of it for these inputs."
            )
        model.load(example)
        with compared.blaming(role, example):
            call.outputs[role] = model.draw(example)
    return role in call.outputs


def _compared(
    baseline: Model | None, candidate: Model, call: Call, terms: Terms, compared: Compared, private: set[str]
) -> Iterator[Suspect]:
    expected, actual, theirs = call.outputs["baseline"], call.outputs["candidate"], call.examples["baseline"]
    labelled = replace(call.example, name=call.label)
    names = paired_ports(expected, baseline, actual, candidate, call.example)
    compared.baseline_names |= {ours: name for name, ours in names.items()}
    compared.extra_outputs += (name for name in actual if name not in names.values())
    for name, value in expected.items():
        if name not in names:
            yield Suspect(missing(terms.check, labelled, name), theirs, name, value)
            continue
        if terms.limits:
            tolerance = parse_tolerance(terms.limits)
        else:
            tolerance = default_tolerance(value, terms.stated) if terms.policy else NO_LIMITS
        diff = compare(terms.check, labelled, names[name], actual[names[name]], value, tolerance)
        diff = replace(diff, private=not private.isdisjoint({name, names[name]}))
        # Two sides that answer made-up inputs with the same NaN show nothing about each other.
        if baseline and terms.policy and labelled.made_up and not diff.is_breach:
            own = alone(theirs, name, value, partial(baseline.banned_share, theirs, name))
            diff = replace(diff, faulty_nonfinite=own.faulty_nonfinite if own else 0.0)
        yield Suspect(diff, theirs, name, value)


def _measure_noise(baseline: Model, candidate: Model, suspects: list[Suspect], policy: Policy) -> None:
    if not baseline.draws_as(candidate):
        measure_noise(baseline, suspects, [Rerun.REDRAW], policy)
    if policy.excuses == "randomness":
        return
    if (
        policy.excuses == "slight noise"
    ):  # It cannot explain a greater difference, so that is spared the runs.
        suspects = [one for one in suspects if one.diff.sqnr_db > QUIET_DB - NOISE_MARGIN_DB]
    reruns = [Rerun.NUDGE, Rerun.THREADS]
    # A difference between two optimizer levels would always be explained by switching the optimizer.
    if baseline.target.optimizer == candidate.target.optimizer:
        reruns.append(Rerun.OPTIMIZER)
    measure_noise(baseline, suspects, reruns, policy)
