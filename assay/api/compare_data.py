"""The part of `assay compare` that runs both models on data sets."""

import os
from dataclasses import replace

from msgspec import structs

from assay.api.one_model import Converted
from assay.errors import AssayError, InvalidModelError, UsageError
from assay.fidelity.checks.labels import judged_on_data
from assay.fidelity.checks.variant import Judged
from assay.fidelity.evaluation import messages as say
from assay.fidelity.evaluation.verdicts import rows_of
from assay.fidelity.results import Evaluation, Measurement, Verdict, verdict_for
from assay.fidelity.side_by_side import Call, Role
from assay.settings import ModelSettings
from assay.tasks.evaluate.files import data_at
from assay.tasks.evaluate.planning import data_of, planned
from assay.tasks.evaluate.shards import evaluate
from assay.tasks.records import DataSource, Job, Trial
from assay.tasks.spread import here


class DataComparison:
    """The data set is the caller's, or else the candidate's own, or else the baseline's."""

    def __init__(
        self, theirs: Converted, ours: Converted, stated: ModelSettings, data: str | os.PathLike[str] | None
    ) -> None:
        self._sides: dict[Role, Converted] = {"baseline": theirs, "candidate": ours}
        self.trials, self.problems, self.warnings = list[Trial](), list[Verdict](), list[str]()
        self.rows: Call | None = None
        self.evaluations: tuple[Evaluation, ...] = ()
        self.measurements: list[Measurement] = []
        if data is not None and any(one.local.model.kind == "bundle" for one in (theirs, ours)):
            raise UsageError(
                "A bundle runs its own examples, and takes no data set. Export it to ONNX first."
            )
        if not any(one.outcome.is_judged or one.local.model.kind == "bundle" for one in (theirs, ours)):
            self._plan(stated, data)
        self.settings, self.limits = stated.split_limits(any(one.has_errors for one in self.trials))
        if self.limits and not (
            self.trials or self.problems or theirs.outcome.is_judged or ours.outcome.is_judged
        ):
            raise UsageError(say.unapplied(self.limits[0], ()))

    def run(self, judged: Judged) -> Judged:
        if self.trials and not judged.compared.problems and not judged.unfit:
            self._evaluate()
        evaluations, limits = self.evaluations, self.limits if self.evaluations else ()
        for limit in (one for one in limits if not any(one.metric in it.metrics for it in evaluations)):
            raise UsageError(say.unapplied(limit, evaluations))
        judged = judged_on_data(judged, evaluations, limits, has_output_limits=bool(self.settings.fidelity))
        verdicts = judged.on_data
        self.evaluations = tuple(
            structs.replace(one, verdict=own) for one, own in zip(evaluations, verdicts, strict=True)
        )
        self.measurements = list(rows_of(evaluations, limits))
        return replace(
            judged, on_data=[*self.problems, *verdicts], warnings=[*judged.warnings, *self.warnings]
        )

    def _plan(self, stated: ModelSettings, data: str | os.PathLike[str] | None) -> None:
        try:
            found = {role: data_of(self._sides[role].local) for role in self._sides if data is None}
            owner: Role = "candidate" if found.get("candidate") else "baseline"
            sources = found[owner] if data is None else [data_at(os.fspath(data))]
        except InvalidModelError as error:
            raise UsageError(str(error)) from None
        local = self._sides[owner].local
        local.own_settings = stated.over(local.own_settings)
        models = {role: one.local.model for role, one in self._sides.items()}
        jobs = {role: one.local.job for role, one in self._sides.items()}
        for source in sources:
            try:
                trial, example = planned(local, source)
            except AssayError as error:
                self._note(source, error)
            else:
                self.trials.append(replace(trial, models=models, owner=owner, jobs=jobs))
                self.rows = self.rows or Call(example.name, example, owner)

    def _evaluate(self) -> None:
        job = self._sides["candidate"].local.job
        if job.settings.scheduler:
            from assay.flows.cluster.pool import Workers

            job = replace(job, run_id=f"{job.run_id}-data", settings=replace(job.settings, webhook=None))
            trials = [
                replace(one, jobs={role: _without_secrets(it) for role, it in one.jobs.items()})
                for one in self.trials
            ]
            with Workers(job.settings, job.run_id, job.source) as workers:
                results = evaluate(job, workers.spread_for("data"), trials)
        else:
            results = evaluate(job, here, self.trials, is_cut=False)
        self.evaluations = tuple(one for one in results if isinstance(one, Evaluation))
        for trial, result in zip(self.trials, results, strict=True):
            if isinstance(result, AssayError):
                self._note(trial.source, result)

    def _note(self, source: DataSource, error: AssayError) -> None:
        """A data set that is unusable keeps the command from doing its job."""
        if not isinstance(error, InvalidModelError):
            self.problems.append(verdict_for(error))
        elif source.is_meant:
            raise UsageError(str(error)) from None
        else:
            self.warnings.append(f"{error} So it is not used as a data set.")


def _without_secrets(job: Job) -> Job:
    """For a job that travels to workers, each of which runs several at once."""
    return replace(job, settings=replace(job.settings, webhook=None), target=replace(job.target, threads=1))
