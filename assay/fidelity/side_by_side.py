"""Run two models on the same inputs and compare them. Baselines, targets and `assay compare` use it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from assay.errors import AssayError, MissingValueError, RunError
from assay.fidelity.compare import alone, compare, missing
from assay.fidelity.diffs import Check, OutputDiff, Rerun
from assay.fidelity.execution import verdict_on_failure
from assay.fidelity.judge import NOISE_MARGIN_DB, QUIET_DB, Policy
from assay.fidelity.messages import verdict_on_inputs
from assay.fidelity.metrics.tolerances import NO_LIMITS, default_tolerance
from assay.fidelity.noise import Suspect, measure_noise
from assay.fidelity.ports import example_for, paired_ports
from assay.fidelity.results import Verdict, verdict_for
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
    private: Collection[str] = ()
    """The outputs that are known to be private."""
    unsearched: Collection[Role] = ("baseline", "candidate")
    """The sides whose outputs have not been searched for weights yet."""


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
    """A baseline that only the store knows is None. One model is loaded at a time."""
    compared, private = Compared(), set(terms.private)
    baseline, candidate = baseline and baseline.seeded_by_graph(), candidate.seeded_by_graph()
    models: dict[Role, Model | None] = {"baseline": baseline, "candidate": candidate}
    for role, model in models.items():
        for call in calls:
            if _has_run(models, role, call, compared) and model and role in terms.unsearched:
                private |= model.privacy(call.examples[role], call.outputs[role]).among(call.outputs[role])
        calls = [call for call in calls if role in call.outputs]
        if model:
            model.release()
    by_call = (_compared(baseline, candidate, call, terms, compared, private) for call in calls)
    suspects = [suspect for of_one_call in by_call for suspect in of_one_call]
    compared.running, compared.diffs = None, [suspect.diff for suspect in suspects]
    checkpoint(compared)
    if baseline and terms.policy:
        _measure_noise(baseline, candidate, suspects, terms.policy)
    return replace(compared, diffs=[suspect.diff for suspect in suspects])


def _has_run(models: Mapping[Role, Model | None], role: Role, call: Call, compared: Compared) -> bool:
    """Give the call that side's outputs, if they can be had. False if it takes no run, or the run fails."""
    model, owner, stored = models[role], models[call.owner], call.outputs.pop(role, None)
    with compared.blaming(role):
        example: Example | None = call.example
        if model and owner and role != call.owner:
            example, unpaired = example_for(model, call.example, owner)
            compared.problems |= {verdict_on_inputs(unpaired): None} if unpaired else {}
        if example is None:
            return False
        call.examples[role] = example
        if stored is not None and (model is None or model.is_steady):
            call.outputs[role] = stored
            return False
        if model is None:
            raise MissingValueError(
                "It is not in this fleet, and the store has no outputs of it for these inputs."
            )
        model.load(example)
        # Once the baseline has run on some inputs, made up or not, they excuse no error of the candidate.
        with compared.blaming(role, example if role == "baseline" else None):
            call.outputs[role] = model.draw(example)
    return role in call.outputs


def _compared(
    baseline: Model | None, candidate: Model, call: Call, terms: Terms, compared: Compared, private: set[str]
) -> Iterator[Suspect]:
    expected, actual, theirs = call.outputs["baseline"], call.outputs["candidate"], call.examples["baseline"]
    labelled = replace(call.example, name=call.label)
    names = paired_ports(expected, baseline, actual, candidate, call.example)
    compared.baseline_names |= dict.fromkeys(actual) | {ours: name for name, ours in names.items()}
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
        measure_noise(baseline, suspects, ["redraw"], policy)
    if policy.excuses == "randomness":
        return
    if policy.excuses == "slight noise":  # That explains no greater difference, so it is not measured.
        suspects = [one for one in suspects if one.diff.sqnr_db > QUIET_DB - NOISE_MARGIN_DB]
    reruns: list[Rerun] = ["nudge", "threads"]
    # A difference between two optimizer levels would always be explained by switching the optimizer.
    if baseline.target.optimizer == candidate.target.optimizer:
        reruns.append("optimizer")
    measure_noise(baseline, suspects, reruns, policy)
