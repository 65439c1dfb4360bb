"""Search and verify in turn, until a result holds on inputs that the search has not seen."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import or_

from assay.errors import AssayError, InvalidModelError, RunError, UnsupportedModelError
from assay.fidelity.repair import messages as say
from assay.fidelity.repair.goal import Assessment
from assay.fidelity.repair.inputs import Inputs, fewer_rows, with_unseen_rows
from assay.fidelity.repair.parts import Chosen, Effect
from assay.fidelity.repair.ranking import Ranking
from assay.fidelity.repair.rows import Rows
from assay.fidelity.repair.search import BudgetSpentError, Reading, Search
from assay.fidelity.repair.work import Divided, divided, effects_on
from assay.fidelity.results import Status, Verdict
from assay.fidelity.rounding.gaps import decibels
from assay.graph.queries import GraphError
from assay.outside_faults import raise_if_outside_fault
from assay.runtime.sandbox.parent import SandboxError
from assay.tasks.repair.budget import Budget
from assay.tasks.repair.trials import Progress, Trials
from assay.text import counted

_MOST_ROUNDS = 4
# After a result has missed a limit on unseen inputs, the next may keep this share of its error.
_TIGHTER = 0.75
# An estimate for the pooled output may be this much better than the figure for all its elements.
_UNEXPLAINED_DB = 15.0
_MOST_STEPS = 8


@dataclass(frozen=True)
class Found:
    verdict: Verdict
    first: Assessment
    last: Assessment | None = None
    """The verification, if it passed."""
    nodes: tuple[str, ...] = ()
    steps: tuple[tuple[tuple[str, ...], float | None], ...] = ()
    """The nodes that each adds, and the SQNR after it. The first adds none."""


@dataclass
class Rounds:
    trials: Trials
    inputs: Inputs
    budget: Budget
    progress: Progress
    warnings: list[str] = field(default_factory=list)
    _effects: dict[str, list[Effect]] = field(default_factory=dict)
    """By the label of the example on which they were measured."""
    _miss: Verdict = field(init=False)
    """The verdict on the last model that missed the goal."""

    def run(self) -> Found:
        first = self.trials.first(self.inputs)
        self._report("the candidate", first)
        if not first.is_comparable:
            return Found(replace(first.verdict, message=say.incomparable(first.verdict)), first)
        if self.trials.goal.is_met_by(first.verdict):
            self.trials.write_result(self.trials.models["candidate"].path)
            return Found(Verdict(Status.PASS, say.ALREADY_GOOD), first, first)
        self._miss = first.verdict
        try:
            self._require_budget()
            self.progress("Measuring what each layer's rounding does to the outputs.")
            return self._searched(self.trials.run(divided, self.trials.models, self.inputs.studied[0]), first)
        except BudgetSpentError:
            return _failed(say.out_of_budget(self.trials.evaluations, self._miss), first)
        except SandboxError as fault:
            raise AssayError(f"Measuring the layers {fault}. {fault.advice}") from None
        except (InvalidModelError, RunError, UnsupportedModelError) as error:
            raise_if_outside_fault(error)
            raise AssayError(say.undivided(str(error))) from None

    def _searched(self, found: Divided, first: Assessment) -> Found:
        chosen, last = Chosen(), first
        for _ in range(_MOST_ROUNDS):
            has_passed_seen = self.trials.goal.is_met_by(last.seen.verdict)
            self._show_the_search(last, has_passed_seen)
            ranking = self._ranking_for(found, chosen, last)
            if not (ranking.everything | self._reading(found, last).blamed) - chosen:
                return _failed(say.unreachable(last.verdict), first)
            is_near = has_passed_seen and chosen and (last.unseen.shortfall or 0) > 1
            most_error = ranking.left(chosen) * _TIGHTER if is_near else math.inf
            if (best := self._search(found, ranking, chosen, last, most_error)) is None:
                return _failed(say.unreachable(self._miss), first)
            if _is_everything(found, ranking, chosen := best):
                return _failed(say.only_everything(first.verdict), first)
            last = self.trials.verify(found, chosen, self.inputs)
            self._report("the best so far, on all inputs", last)
            if self.trials.goal.is_met_by(last.verdict):
                has_unseen = self.inputs.unseen or any(one.count(seen=False) for one in self.inputs.rows)
                if not (has_unseen or last.probes):
                    return Found(Verdict(Status.INCONCLUSIVE, say.NOTHING_UNSEEN), first)
                self.warnings += [] if has_unseen else [say.ONLY_PROBES]
                return self._success(found, ranking, chosen, first, last)
            self._miss = last.verdict
        return _failed(say.unverified(last.verdict), first)

    def _search(
        self, found: Divided, ranking: Ranking, start: Chosen, last: Assessment, most_error: float
    ) -> Chosen | None:
        def evaluate(chosen: Chosen) -> Reading:
            self._require_budget()
            assessment = self.trials.assess(found, chosen, self.inputs)
            self._report(f"{counted(len(found.division.nodes_of(chosen)), 'node')} restored", assessment)
            reading = self._reading(found, assessment)
            self._miss = self._miss if reading.is_met else assessment.verdict
            return reading

        search = Search(ranking, evaluate)
        try:
            search.run(start, self._reading(found, last), most_error)
        except BudgetSpentError:
            if search.best is None or _is_everything(found, ranking, search.best):
                raise
            self.warnings.append(say.NOT_PRUNED)
        return search.best

    def _require_budget(self) -> None:
        """For one more evaluation, and a verification after it."""
        if not self.budget.allows(self.trials.evaluations + 2):
            raise BudgetSpentError

    def _reading(self, found: Divided, one: Assessment) -> Reading:
        is_met, shortfall = self.trials.goal.is_met_by(one.verdict), one.seen.shortfall
        blamed = (place for place, part in enumerate(found.division.parts) if part.labels & one.blamed)
        if not is_met and (shortfall or 0) <= 1:  # The figures do not explain the miss.
            shortfall = None
        return Reading(is_met, shortfall, Chosen(blamed))

    def _ranking_for(self, found: Divided, chosen: Chosen, last: Assessment) -> Ranking:
        """It also studies the worst seen example, if that decides a limit or goes far worse than expected."""
        ranking, trials = self._ranking(found), self.trials
        if (
            call := next((one for one in self.inputs.seen if one.label == last.seen.worst_example), None)
        ) is None:
            return ranking
        expected_db = -decibels(min(1.0, ranking.left(chosen)), 1.0)
        if max(last.seen.metrics.get("sqnr_db", math.inf), 0.0) >= expected_db - _UNEXPLAINED_DB:
            if not trials.goal.on_outputs:
                return ranking
            call = trials.run(fewer_rows, trials.models, call)
        self.inputs = replace(self.inputs, studied=(*self.inputs.studied, call))
        return self._ranking(found)

    def _ranking(self, found: Divided) -> Ranking:
        trials = self.trials
        for call in (one for one in self.inputs.studied if one.label not in self._effects):
            self._effects[call.label] = trials.run(
                effects_on, trials.models, found, trials.goal, self.inputs, call
            )
        count = len(self._effects)
        effects = (replace(one, power=one.power / count) for own in self._effects.values() for one in own)
        return Ranking(found.division.parts, effects)

    def _show_the_search(self, last: Assessment, has_passed_seen: bool) -> None:
        """Give it a row that went to NaN, and what a model failed on after passing all that it sees."""
        trials, is_met = self.trials, self.trials.goal.is_met_by
        inputs = self.inputs.showing(last.failing) if has_passed_seen else self.inputs
        if last.missed:
            inputs = replace(self.inputs, unseen=(last.missed, *self.inputs.unseen))
            inputs = inputs.showing([last.missed.label])
        rows, studied = list(inputs.rows), inputs.studied
        if has_passed_seen and not (is_met(last.unseen.on_data) and is_met(last.whole.on_data)):
            rows = [one.widened() for one in rows]
        for place, row in enumerate(last.spoiled_rows):
            if row is not None:
                rows[place] = own = rows[place].showing([row])
                studied += (trials.run(Rows.call_of, own, trials.models[own.owner], row),)
        inputs = replace(inputs, rows=tuple(rows), studied=studied)
        if trials.goal.on_outputs and inputs.rows != self.inputs.rows:
            inputs = trials.run(with_unseen_rows, trials.models, inputs)
        self.inputs = inputs

    def _success(
        self, found: Divided, ranking: Ranking, chosen: Chosen, first: Assessment, last: Assessment
    ) -> Found:
        division, nodes = found.division, found.division.nodes_of(chosen)
        layers = division.layers_in(chosen), division.layers_in(ranking.everything | chosen)
        verdict = Verdict(Status.PASS, say.of_success(len(nodes), *layers, self.inputs, last.probes))
        self.warnings += _about_names(found, chosen)
        return Found(verdict, first, last, nodes, tuple(self._steps(found, ranking, chosen)))

    def _steps(
        self, found: Divided, ranking: Ranking, chosen: Chosen
    ) -> Iterator[tuple[tuple[str, ...], float | None]]:
        """The most useful first. They decide nothing, and run only on the rows that were studied."""
        choices = list(accumulate(ranking.places(chosen), or_))
        count, named = min(len(choices), _MOST_STEPS), set[str]()
        ends = [choices[math.ceil(step * len(choices) / count) - 1] for step in range(1, count + 1)]
        for end in [Chosen(), *ends]:
            nodes, sqnr_db = found.division.nodes_of(end), None
            with suppress(RunError, SandboxError, GraphError):
                sqnr_db = (
                    self.trials.sqnr(found, end, self.inputs.studied[-1]) if self.budget.has_time else None
                )
            yield tuple(name for name in nodes if name not in named), sqnr_db
            named.update(nodes)

    def _report(self, what: str, one: Assessment) -> None:
        figures = (one.whole if one.whole.metrics else one.seen).metrics
        outcome = "meets the goal" if self.trials.goal.is_met_by(one.verdict) else "misses the goal"
        shown = "".join(f"  {name}={value:.6g}" for name, value in figures.items())
        self.progress(f"Evaluation {self.trials.evaluations}, {what}: {outcome}{shown}")


def _failed(message: str, first: Assessment) -> Found:
    return Found(Verdict(Status.FAIL, message), first)


def _is_everything(found: Divided, ranking: Ranking, chosen: Chosen) -> bool:
    """A bias or an activation that keeps its few bits saves nothing."""
    layers = {place for place in ranking.everything if found.division.parts[place].is_layer}
    return (layers or ranking.everything) <= chosen


def _about_names(found: Divided, chosen: Chosen) -> Iterator[str]:
    """Where a restored node's name would change nothing in a quantizer."""
    nodes = found.division.nodes_of(chosen)
    if unnamed := [name for name in nodes if name not in found.graphs.names]:
        yield say.unnamed(unnamed)
    labels = {label for place in chosen for label in found.division.parts[place].labels}
    if renamed := [f"{name}_MatMul" for name in nodes if f"{name}_MatMul_quant" in labels]:
        yield say.renamed_by_the_quantizer(renamed)
