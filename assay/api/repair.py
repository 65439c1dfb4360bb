"""Write a variant with as little restored to its baseline's precision as makes it meet a goal."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from assay.api.compare import opened_model
from assay.api.compare_data import DataComparison
from assay.api.given import ModelLike, location_of
from assay.api.one_model import Converted, one_model
from assay.errors import ConversionError, InvalidModelError, RunError, UsageError
from assay.fidelity.checks.candidate import of_side
from assay.fidelity.execution import verdict_on_crash
from assay.fidelity.probe_limits import within_limits
from assay.fidelity.repair import messages as say
from assay.fidelity.repair.goal import Goal
from assay.fidelity.repair.inputs import Inputs, Models, gather_inputs
from assay.fidelity.repair.models import Remembered
from assay.fidelity.repair.rows import Rows
from assay.fidelity.repair.work import costs_of, data_files_of
from assay.fidelity.results import Cost, Status, Verdict, verdict_for
from assay.fidelity.side_by_side import Role
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Target
from assay.settings import ModelSettings, Settings
from assay.tasks.evaluate.files import opened
from assay.tasks.repair import destination
from assay.tasks.repair.budget import Budget
from assay.tasks.repair.rounds import Found, Rounds
from assay.tasks.repair.trials import Trials
from assay.tasks.worker.checkout import require_unchanged
from assay.tasks.worker.devices import probe_device


@dataclass(frozen=True, kw_only=True)
class RepairStep:
    restored: tuple[str, ...]
    """The baseline's nodes that it adds to those of the steps before. The first step adds none."""
    sqnr_db: float | None
    """Of the worst float output after it, on a few rows. None if that was not measured."""


@dataclass(frozen=True, kw_only=True)
class Repair:
    status: Status
    message: str
    restored: tuple[str, ...] = ()
    """The baseline's names, as `nodes_to_exclude` and `node_block_list` take them."""
    evaluations: int = 0
    """How many models were held to the goal: the candidate, each trial, and each verification."""
    out: Path | None = None
    """The file, if one was written."""
    steps: tuple[RepairStep, ...] = ()
    before: Mapping[str, float] = field(default_factory=dict)
    """The candidate's metrics on all rows, and on its worst example."""
    after: Mapping[str, float] = field(default_factory=dict)
    unseen: Mapping[str, float] = field(default_factory=dict)
    """The result's, on the inputs that the search did not see."""
    baseline_cost: Cost | None = None
    candidate_cost: Cost | None = None
    repaired_cost: Cost | None = None
    warnings: tuple[str, ...] = ()

    @property
    def is_bad(self) -> bool:
        """Whether the command exits 1: nothing was written."""
        return self.status is not Status.PASS


def repair(
    baseline: ModelLike,
    candidate: ModelLike,
    out: str | os.PathLike[str],
    *,
    limit: str | None = None,
    data: str | os.PathLike[str] | None = None,
    labels: str | None = None,
    budget: int | str | None = None,
    settings: Settings | None = None,
    progress: Callable[[str], None] | None = None,
) -> Repair:
    """Write to `out` the candidate with the baseline's nodes and weights in as few places as it needs.

    The goal is that of `compare` with the same `limit`, `data` and `labels`. If it cannot be met, or only by
    restoring everything, nothing is written. `budget` is a number of evaluations, or a time such as "5m".
    `progress` gets a line after each evaluation.
    """
    settings, stated = settings or Settings(), ModelSettings(fidelity=limit, labels=labels)
    bound, path = Budget.of(budget), destination.require_writable(os.fspath(out))
    named = (one for one in (baseline, candidate, data) if isinstance(one, str | os.PathLike))
    destination.require_apart(path, map(Path, named))
    with ExitStack() as stack:
        ones = [
            stack.enter_context(one_model(location_of(one, stack), settings)) for one in (baseline, candidate)
        ]
        if unfit := next((one.model for one in ones if one.model.kind in ("bundle", "ort")), None):
            advice = (
                "Export it to ONNX first."
                if unfit.kind == "bundle"
                else "Use the file that it was made from."
            )
            raise UsageError(f"{unfit.id} is no ONNX file, and only those can be spliced. {advice}")
        target = Target.of(settings, probe_device(ones[1].job.run_id, settings.device).device, 0)
        sides: dict[Role, Converted] = {
            "baseline": opened_model(ones[0], target),
            "candidate": opened_model(ones[1], target),
        }
        if isinstance(models := _models(sides, path), Verdict):
            return Repair(status=models.status, message=models.message)
        theirs, ours = sides["baseline"], sides["candidate"]
        on_data = DataComparison(theirs, ours, stated.over(ours.local.own_settings), data)
        for problem in on_data.problems:
            return Repair(status=problem.status, message=problem.message)
        rows = tuple(
            Rows(stack.enter_context(opened(one.jobs[one.owner], one.source)), one.plan, one.owner)
            for one in on_data.trials
        )
        destination.require_apart(path, (file for one in rows for file in destination.files_for(one)))
        trials = _trials(ours, models, Goal(on_data.settings, on_data.limits), path)
        with require_unchanged(theirs.local.job, theirs.local.model):
            result = _repaired(trials, rows, on_data, bound, progress or (lambda _: None))
        if not result.is_bad:
            destination.deliver(trials.result, path)
    warnings = [*theirs.outcome.result.warnings, *ours.outcome.result.warnings, *on_data.warnings]
    return replace(
        result,
        out=None if result.is_bad else path,
        warnings=tuple(dict.fromkeys([*warnings, *result.warnings])),
    )


def _models(sides: Mapping[Role, Converted], out: Path) -> Models | Verdict:
    """A verdict says why one of them cannot be read."""
    models: Models = {}
    for role, (local, outcome) in sides.items():
        if outcome.is_judged:
            return of_side(role, outcome.verdict)
        try:
            model = local.open()
            assert isinstance(model, OnnxFile)
            data_files = local.own_work(data_files_of, model.path)
        except SandboxError as fault:
            return of_side(role, verdict_on_crash(fault))
        except (InvalidModelError, ConversionError) as error:
            return of_side(role, verdict_for(error))
        destination.require_apart(out, destination.files_of(local, data_files))
        models[role] = model
    return models


def _trials(ours: Converted, models: Models, goal: Goal, out: Path) -> Trials:
    outputs, trials, result = (ours.local.scratch() for _ in range(3))
    for folder in (outputs, trials, result):
        folder.mkdir()
    remembering: Models = {**models, "baseline": Remembered.of(models["baseline"], outputs)}
    return Trials(ours.local, remembering, goal, trials, result / destination.name_for(out))


def _repaired(
    trials: Trials,
    rows: tuple[Rows, ...],
    on_data: DataComparison,
    budget: Budget,
    progress: Callable[[str], None],
) -> Repair:
    local = trials.local
    gather = partial(
        trials.run, gather_inputs, trials.models, rows, on_data.rows, bool(trials.goal.on_outputs)
    )
    try:
        (inputs, warnings), chosen = within_limits(gather, local.job.settings.has_probes(local.model.id))
    except SandboxError as fault:
        inputs, warnings = of_side("baseline", verdict_on_crash(fault)), []
    else:
        warnings += chosen.left_out.values()
    if isinstance(inputs, Verdict):
        return Repair(status=inputs.status, message=inputs.message, warnings=tuple(warnings))
    warnings += [say.MADE_UP] * inputs.seen[0].example.made_up
    found = Rounds(trials, inputs, budget, progress, warnings).run()
    has_limit = trials.goal.has_limits or any(one.plan.metric for one in rows)
    warnings += [say.NO_LIMIT] if found.last and not has_limit else []
    costs = _costs(trials, inputs, found)
    return Repair(
        status=found.verdict.status,
        message=found.verdict.message,
        restored=found.nodes,
        evaluations=trials.evaluations,
        steps=tuple(RepairStep(restored=nodes, sqnr_db=sqnr_db) for nodes, sqnr_db in found.steps),
        before=found.first.whole.metrics,
        after=found.last.whole.metrics if found.last else {},
        unseen=found.last.unseen.metrics if found.last and found.nodes else {},
        baseline_cost=costs.get("baseline"),
        candidate_cost=costs.get("candidate"),
        repaired_cost=costs.get("repaired"),
        warnings=(*warnings, *(found.last.warnings if found.last else ())),
    )


def _costs(trials: Trials, inputs: Inputs, found: Found) -> dict[str, Cost]:
    baseline = trials.models["baseline"]
    assert isinstance(baseline, Remembered)
    models = {
        "baseline": baseline.forgetful(),
        "candidate": trials.models["candidate"],
        "repaired": trials.model_at(trials.result),
    }
    with suppress(RunError, SandboxError):  # A random model may refuse what it took before.
        return trials.run(costs_of, models, trials.models, inputs.calls[0]) if found.last else {}
    return {}
