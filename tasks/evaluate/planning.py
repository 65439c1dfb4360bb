"""Decide how each of a model's data sets is to be measured. Their rows run later, on any worker."""

from collections.abc import Iterable
from dataclasses import replace

from assay.errors import AssayError, InvalidModelError, RunError
from assay.fidelity.evaluation.plans import plan_for
from assay.formats.values import Example
from assay.runtime.sandbox.parent import SandboxError
from assay.tasks.evaluate.files import data_at, opened, stated_data
from assay.tasks.records import Baseline, DataSource, Outcome, Trial
from assay.tasks.worker.local_model import LocalModel


def plan_evaluations(local: LocalModel, outcome: Outcome, *, baseline: Baseline | None) -> Outcome:
    """It leaves the later stages only those of the user's limits that are on outputs."""
    trials, settings = list[Trial](), local.own_settings
    if local.model.kind != "bundle" and outcome.result.examples:
        try:
            sources = data_of(local) or (_lent_by(local, baseline) if settings.data is None else ())
        except InvalidModelError as error:
            sources, outcome = (), outcome.ended_by(error)
        for source in sources:
            try:
                trial, example = planned(local, source)
            except AssayError as error:
                outcome = ended_by(outcome, source, error)
            else:
                trials.append(trial)
                local.rows = local.rows or example
    local.own_settings, limits = settings.split_limits(any(one.has_errors for one in trials))
    return replace(outcome, trials=tuple(trials), data_limits=limits)


def data_of(local: LocalModel) -> tuple[DataSource, ...]:
    if local.own_settings.data is None:
        return local.model.data_sets
    return tuple(filter(None, [stated_data(local.job, local.model)]))


def planned(local: LocalModel, source: DataSource) -> tuple[Trial, Example]:
    """With the data set's first rows."""
    local.log(f"data set {source.name}")
    try:
        with opened(local.job, source) as data:
            plan, example = local.run(plan_for, local.open(), data, local.own_settings)
    except SandboxError as fault:
        raise RunError(f"Running the first rows of {source.name} {fault}. {fault.advice}") from None
    return Trial(source, plan, {"candidate": replace(local.model, accepted=None)}), example


def ended_by(outcome: Outcome, source: DataSource, error: AssayError) -> Outcome:
    """A file with no labels, which nobody named, may be there for another purpose."""
    if isinstance(error, InvalidModelError) and not source.is_meant:
        return outcome.warned(f"{error} So it is not used as a data set.")
    return outcome.ended_by(error)


def _lent_by(local: LocalModel, baseline: Baseline | None) -> Iterable[DataSource]:
    """The baseline's own outcome may be that of an earlier night, which has only their names."""
    other = baseline.outcome if baseline else None
    if other is None or other.model.place == local.model.place:
        return ()
    if other.trials:
        return [one.source for one in other.trials]
    names = [one.data for one in other.result.evaluations]
    if other.model.archive:
        return ()
    entries = (
        (name, None if "://" in name or name.startswith("/") else local.job.source.stat(name))
        for name in names
    )
    return [DataSource(entry) if entry else data_at(name) for name, entry in entries]
