"""Name the node behind each regression."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

import msgspec

from assay.errors import AssayError, DamagedError, NotFoundError, OutageError
from assay.fidelity.history.regressions import has_regressed
from assay.fidelity.locate.regression import Leads, search
from assay.fidelity.locate.tables import DigestTable
from assay.fidelity.results import Located, ModelResult
from assay.fidelity.verdicts import Status
from assay.protocol.bundle import Bundle
from assay.runtime.sandbox.parent import SandboxError
from assay.tasks.execute import run_contained, subject_of
from assay.tasks.ingest.baselines import pairings
from assay.tasks.outside_faults import outside_fault_in
from assay.tasks.records import Case, Job, Spread
from assay.tasks.worker.blobs import fetched
from assay.tasks.worker.workspace import workspace_of

_RUNS = 8


@dataclass(frozen=True)
class _Errand:
    case: Case
    baseline: Case | None

    @property
    def size(self) -> int:
        return self.case.size


def locate_regressions(job: Job, spread: Spread, cases: list[Case]) -> list[Case]:
    if job.store is None:
        return cases
    due = [case for case in cases if _has_regressed(case)]
    baselines = {one.variant.found.id: one.case for one in pairings(job, cases)} if due else {}
    errands = [_Errand(case, baselines.get(case.found.id)) for case in due]
    done = {case.found.id: case for case in spread(_run_errand, job, errands)}
    return [done.get(case.found.id, case) for case in cases]


def _has_regressed(case: Case) -> bool:
    return case.converted and case.accepted is not None and has_regressed(case.accepted, case.result())


def _run_errand(job: Job, errand: _Errand) -> Case:
    """Whatever goes wrong here costs the node's name, and nothing else."""
    case = errand.case
    if case.accepted:
        try:
            case = replace(case, located=_located(job, case, case.accepted.result, errand.baseline))
        except SandboxError as fault:
            case = replace(case, located=fault.checkpoint).warned(f"Locating its regression {fault}.")
        except (AssayError, OSError) as error:
            # The regression stands. After an outside fault, the next night looks for its node again.
            outside = error if isinstance(error, OutageError) else outside_fault_in(error)
            case = case.shaken() if outside else case
            case = case.warned(f"Its regression was not located. {outside or error}")
    return case


def _located(job: Job, case: Case, accepted: ModelResult, baseline: Case | None) -> Located | None:
    is_new_model = accepted.provenance.model != case.provenance.model
    failed = [row for row in case.measurements if row.passed is False]
    bad = [example.name for example in case.examples if example.status is not Status.PASS]
    name = next(iter([*(row.example.removesuffix(" (accepted)") for row in failed), *bad]), None)
    old = next((example for example in accepted.examples if example.name == name), None)
    is_drift = bool(failed) and failed[0].comparison == "history"
    # A baseline that did not run has nothing to show, and one that the variant still matches has no news.
    if not (case.baseline and (is_new_model or any(row.comparison == "baseline" for row in failed))):
        baseline = None
    wanted = [*old.inputs.values(), *old.outputs.values()] if old and is_drift else []
    with ExitStack() as stack:
        scratch = workspace_of(job.run_id).new_path()
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        leads = Leads(
            example=name,
            accepted=old if is_drift else None,
            blobs=stack.enter_context(fetched(job.store, job.run_id, wanted)),
            is_new_model=is_new_model,
            # What has just crashed or hung would do so again.
            may_run=name is not None or not case.unsettled,
            table=_table_of(job, accepted) if is_new_model else None,
            old_model=stack.enter_context(_bundle_of(job, accepted)) if is_new_model else None,
            baseline=stack.enter_context(subject_of(job, baseline)) if baseline else None,
            scratch=scratch,
        )
        return run_contained(job, case, search, stack.enter_context(subject_of(job, case)), leads, runs=_RUNS)


def _table_of(job: Job, accepted: ModelResult) -> DigestTable | None:
    with suppress(DamagedError, NotFoundError, msgspec.DecodeError):
        if job.store and accepted.digests:
            return msgspec.json.decode(job.store.read_blob(accepted.digests), type=DigestTable)
    return None


@contextmanager
def _bundle_of(job: Job, accepted: ModelResult) -> Iterator[Bundle | None]:
    """All that the store has of the accepted model. Its weights are there only if they were published."""
    folder, bundle = workspace_of(job.run_id).new_path(), None
    try:
        with suppress(DamagedError, NotFoundError, ValueError):
            if job.store and accepted.workload:
                paths = {name: job.store.blob_file(digest, folder) for name, digest in accepted.files.items()}
                request = json.loads(job.store.read_blob(accepted.workload))
                bundle = Bundle(request, {name: path for name, path in paths.items() if path})
        yield bundle
    finally:
        shutil.rmtree(folder, ignore_errors=True)
