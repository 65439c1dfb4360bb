"""Publish: store each workload with its files by digest."""

from dataclasses import replace

from assay.errors import InvalidModelError, RunError
from assay.protocol.canonical import canonical_json
from assay.tasks.drafts import workload_of
from assay.tasks.records import Case, Job, Spread, advance


def publish(job: Job, spread: Spread, cases: list[Case]) -> list[Case]:
    """Samples and outputs are not among these files: `execute` stores them while it has them at hand."""
    return advance(spread, _publish_workload, job, cases, lambda case: case.converted)


def _publish_workload(job: Job, case: Case) -> Case:
    if job.store is None:
        return case
    try:
        with workload_of(job, case.found) as handle:
            workload = handle.workload()
            files = {
                name: job.store.put_blob(content)
                for name, content in workload.bundle.objects.items()
                if name not in workload.withheld
            }
            request = job.store.put_blob(canonical_json(workload.bundle.request))
    except (InvalidModelError, RunError) as error:
        return case.warned(f"Its workload was not published. {error}")
    return replace(case, workload=request, files=tuple(files.items()))
