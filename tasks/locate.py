"""Locate: name the node behind a regression."""

import json
from contextlib import suppress

from msgspec import structs

from assay.errors import AssayError, DamagedError, NotFoundError, OutageError
from assay.fidelity.checks.baseline import labelled_examples
from assay.fidelity.history.regressions import has_regressed
from assay.fidelity.history.targets import worsened
from assay.fidelity.locate.regression import Evidence, locate_regression
from assay.fidelity.results import Located, ModelResult, Status
from assay.outside_faults import outside_fault_in
from assay.protocol.bundle import Bundle
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Target
from assay.tasks.records import Baseline, Outcome
from assay.tasks.worker.blobs import accepted_table, fetch
from assay.tasks.worker.devices import named_target
from assay.tasks.worker.local_model import LocalModel

_RUNS = 8


def locate(local: LocalModel, outcome: Outcome, *, baseline: Baseline | None) -> Outcome:
    """Whatever goes wrong here costs the node's name, and nothing else."""
    accepted = local.model.accepted
    if not (
        accepted
        and outcome.has_workload
        and has_regressed(accepted, structs.replace(outcome.result, cost=None))
    ):
        return outcome
    local.log("locate")
    try:
        other = baseline.outcome if baseline else None
        return outcome.noting(located=_located(local, outcome, accepted.result, other))
    except SandboxError as fault:
        return outcome.noting(located=fault.checkpoint).warned(f"Locating its regression {fault}.")
    except (AssayError, OSError) as error:
        # The regression stands. After an outside fault, the next night looks for its node again.
        outside = error if isinstance(error, OutageError) else outside_fault_in(error)
        outcome = outcome.transient() if outside else outcome
        return outcome.warned(f"Its regression was not located. {outside or error}")


def _located(
    local: LocalModel, outcome: Outcome, accepted: ModelResult, baseline: Outcome | None
) -> Located | None:
    result = outcome.result
    is_new_model = accepted.provenance.model != result.provenance.model
    failed = [row for row in outcome.measurements if row.passed is False]
    names = {label: example.name for label, example in labelled_examples(result).items()}
    bad = [example.name for example in result.examples if example.status is not Status.PASS]
    name = next(iter([*(names.get(row.example, row.example) for row in failed), *bad]), None)
    is_drift = bool(failed) and failed[0].comparison == "history"
    old = next((example for example in accepted.examples if is_drift and example.name == name), None)
    # A baseline that did not run has nothing to show, and one that the variant still matches has no news.
    if not (result.baseline and (is_new_model or any(row.comparison == "baseline" for row in failed))):
        baseline = None
    evidence = Evidence(
        example=name,
        accepted=old,
        blobs=fetch(local, [old.inputs, old.outputs] if old else []),
        is_new_model=is_new_model,
        may_run=name is not None
        or not outcome.is_transient,  # What has just crashed or hung would do so again.
        table=accepted_table(local) if is_new_model else None,
        old_model=_bundle_of(local, accepted) if is_new_model else None,
        baseline=LocalModel(local.job, baseline.model, local.stack).open() if baseline else None,
        scratch=local.scratch(),
        target=_worsened_target(local, outcome, accepted),
    )
    return local.run(locate_regression, local.open(), evidence, runs=_RUNS, on=evidence.target)


def _worsened_target(local: LocalModel, outcome: Outcome, accepted: ModelResult) -> Target | None:
    """If the model's own outputs are as they were, and a target's are not."""
    result, job = outcome.result, local.job
    if result.drift or any(row.passed is False and not row.target for row in outcome.measurements):
        return None
    worse = (one for one in worsened(accepted.targets, result.targets) if one.agreements)
    return next((named_target(job.run_id, job.settings, one.name, job.target.threads) for one in worse), None)


def _bundle_of(local: LocalModel, accepted: ModelResult) -> Bundle | None:
    """All that the store has of the accepted model. Its weights are there only if they were published."""
    with suppress(DamagedError, NotFoundError, ValueError):
        if (store := local.job.history) and accepted.workload:
            folder = local.scratch()
            paths = {name: store.blob_file(digest, folder) for name, digest in accepted.files.items()}
            request = json.loads(store.read_blob(accepted.workload))
            return Bundle(request, {name: path for name, path in paths.items() if path})
    return None
