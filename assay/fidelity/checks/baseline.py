"""Run two models on the same inputs, judge the candidate, and locate the difference. This is sandbox work."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from assay.errors import AssayError, MissingValueError, RunError
from assay.fidelity.checks.reference import verdict_on_failure
from assay.fidelity.judge import Outputs
from assay.fidelity.locate.search import locate
from assay.fidelity.privacy import without_exact_sizes
from assay.fidelity.results import Located
from assay.fidelity.two_models import Probes, Terms, judge_output
from assay.fidelity.verdicts import Measurement, Status, Verdict, worst
from assay.formats.values import Example, Value
from assay.runtime.models.onnx import Subject
from assay.runtime.sandbox.child import checkpoint
from assay.settings import ModelSettings
from assay.tasks.contenders import Contender, contender_of, lent, moved, renamed
from assay.tasks.records import verdict_for

_REDRAWS = 4


@dataclass(frozen=True)
class Plan:
    settings: ModelSettings
    same_model: bool
    locate: bool
    scratch: Path
    reproducer: Path | None


@dataclass
class Outcome:
    doing: str = "Reading the models"
    """Should the work never return. Empty once the verdict stands."""
    verdicts: list[Verdict] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    located: Located | None = None


class _EndedError(Exception):
    """A model's own fault ended the work, and the verdict says so."""


def contest(baseline: Subject, candidate: Subject, plan: Plan) -> Outcome:
    held = _Contest(contender_of(baseline), contender_of(candidate), plan)
    with suppress(_EndedError):
        held.judge()
    if plan.locate:
        held.locate()
    return held.outcome


class _Contest:
    def __init__(self, baseline: Contender, candidate: Contender, plan: Plan) -> None:
        self.outcome = Outcome()
        self._baseline, self._candidate, self._plan = baseline, candidate, plan
        self._worst: tuple[tuple[int, float], Example, Example] | None = None

    def judge(self) -> None:
        with self._blaming("baseline"):
            self._baseline.load()
        for owner, example in self._examples():
            with self._blaming("candidate"):
                self._candidate.subject.input_types()
            try:
                pair = lent(example, owner, self._baseline), lent(example, owner, self._candidate)
            except MissingValueError as error:
                self.outcome.verdicts.append(Verdict(Status.FAIL, str(error)))
                return
            with suppress(_EndedError):
                self._judge_example(*pair)

    def locate(self) -> None:
        """On the example that went worst. Nothing that happens here changes the verdict."""
        plan, outcome = self._plan, self.outcome
        if self._worst is None:
            outcome.warnings.append("Nothing was located, since the two could not be given the same inputs.")
            return
        self._note("")
        _, theirs, ours = self._worst
        try:
            baseline, candidate = [
                moved(contender, contender.subject.target).side(example, plan.scratch / role)
                for role, contender, example in (("a", self._baseline, theirs), ("b", self._candidate, ours))
            ]
            differ = worst(outcome.verdicts).status is not Status.PASS
            outcome.located = locate(
                baseline, candidate, plan.scratch, outputs_differ=differ, reproducer=plan.reproducer
            )
        except AssayError as error:
            outcome.warnings.append(f"Nothing was located. {error}")
            return
        if differ and outcome.located is None:
            outcome.warnings.append("No node was found that adds more than a rounding error.")

    def _examples(self) -> Iterator[tuple[Contender, Example]]:
        for role, owner in (("baseline", self._baseline), ("candidate", self._candidate)):
            with self._blaming(role):
                if (samples := owner.samples(self.outcome.warnings)) is not None:
                    yield from ((owner, example) for example in samples)
                    return
        with self._blaming("baseline"):
            yield from ((self._baseline, example) for example in self._baseline.subject.examples())

    def _judge_example(self, theirs: Example, ours: Example) -> None:
        outcome, baseline, candidate = self.outcome, self._baseline, self._candidate
        with self._blaming("baseline", theirs):
            expected = next(draws := baseline.draws(theirs))
        verdicts, rows = len(outcome.verdicts), len(outcome.measurements)
        try:
            # The baseline has vouched for these inputs, made up or not.
            with self._blaming("candidate"):
                candidate.load()
                outputs = renamed(next(candidate.draws(ours)), candidate, expected, baseline, theirs)
            is_random = baseline.randomness() and baseline.randomness() != candidate.randomness()
            redrawn = _Reruns(islice(draws, _REDRAWS if is_random else 0))
            self._judge_outputs(theirs, outputs, expected, redrawn)
            if any(row.value for row in outcome.measurements[rows:] if row.metric == "max_abs"):
                private = _private_outputs(baseline, theirs, expected) | _private_outputs(
                    candidate, ours, outputs
                )
                outcome.measurements[rows:] = without_exact_sizes(outcome.measurements[rows:], private)
        finally:
            sqnr_db = [row.value for row in outcome.measurements[rows:] if row.metric == "sqnr_db"]
            rank = min((one.status.rank for one in outcome.verdicts[verdicts:]), default=0)
            key = rank, min(sqnr_db, default=0.0)
            if self._worst is None or key < self._worst[0]:
                self._worst = key, theirs, ours

    def _judge_outputs(
        self, example: Example, outputs: Outputs, expected: Outputs, redrawn: "_Reruns"
    ) -> None:
        outcome, disturbed, terms = self.outcome, _Reruns(self._disturbed(example)), self._terms()
        self._note("Comparing the outputs")
        for name, value in expected.items():
            if name not in outputs:
                outcome.verdicts.append(Verdict(Status.FAIL, f"The candidate has no output {name!r}."))
                continue
            probes = Probes(
                partial(redrawn.of, name), partial(disturbed.of, name), self._baseline.subject.banned(example)
            )
            judgement = judge_output(example, name, outputs[name], value, terms, probes)
            outcome.verdicts.append(judgement.verdict)
            outcome.measurements += judgement.measurements
        outcome.warnings += (
            f"Only the candidate has the output {name!r}." for name in outputs if name not in expected
        )

    def _terms(self) -> Terms:
        theirs, ours = self._baseline.narrow_forms(), self._candidate.narrow_forms()
        settings = self._plan.settings
        narrower, wider = max(ours - theirs, default=""), max(theirs - ours, default="")
        return Terms(settings.fidelity, settings.stated_closeness, self._plan.same_model, narrower, wider)

    def _disturbed(self, example: Example) -> Iterator[Outputs]:
        baseline, target = self._baseline, self._baseline.subject.target
        nudged = {name: _nudged(value) for name, value in example.inputs.items()}
        if any(nudged[name] is not value for name, value in example.inputs.items()):
            yield next(baseline.draws(replace(example, inputs=nudged)))
        # A difference between two optimizer levels would always be explained by switching the optimizer.
        if target.optimizer == self._candidate.subject.target.optimizer:
            yield next(
                moved(
                    baseline, replace(target, optimizer="all" if target.optimizer == "off" else "off")
                ).draws(example)
            )
        yield next(moved(baseline, replace(target, threads=2 if target.threads == 1 else 1)).draws(example))

    def _note(self, doing: str) -> None:
        self.outcome.doing = doing
        checkpoint(self.outcome)

    @contextmanager
    def _blaming(self, role: str, example: Example | None = None) -> Iterator[None]:
        self._note(f"Running the {role}")
        try:
            yield
        except AssayError as error:
            is_rejection = example and isinstance(error, RunError)
            verdict = verdict_on_failure(example, error) if example and is_rejection else verdict_for(error)
            self.outcome.verdicts.append(Verdict(verdict.status, f"The {role}: {verdict.message}"))
            raise _EndedError from None


def _private_outputs(contender: Contender, example: Example, outputs: Outputs) -> set[str]:
    contender.subject.input_types(example)  # A bundle loads that example's weights.
    privacy = contender.subject.privacy(example, outputs)
    return {*outputs} if privacy.everything else {*privacy.outputs}


class _Reruns:
    """Runs that are made only when an output asks for them, and then serve the other outputs too."""

    def __init__(self, runs: Iterator[Outputs]) -> None:
        self._runs, self._made = runs, list[Outputs]()

    def of(self, name: str) -> Iterator[Value]:
        yield from (outputs[name] for outputs in self._made)
        with suppress(AssayError):  # Then there is no excuse.
            for outputs in self._runs:
                self._made.append(outputs)
                yield outputs[name]


def _nudged(value: Value) -> Value:
    """Moved by its last bit. Whole numbers stay, since a Floor or an Equal would make much of it."""
    if not isinstance(value, np.ndarray) or value.dtype != np.float32:
        return value
    return np.asarray(np.where(value == np.round(value), value, np.nextafter(value, np.float32(np.inf))))
